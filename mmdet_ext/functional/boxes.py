"""Geometry of boxes and points that broadcast against each other.

``sides`` are boxes transposed: x1, y1, x2 and y2 along the first axis, (4, ...). Points are
(2, ...) likewise.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

PAIRS_AT_ONCE = 1 << 19  # bounds every temporary that would otherwise be priors x boxes
MIN_AREA = 1e-6  # of a denominator, as in mmdet's bbox_overlaps


def chunk_slices(num_rows: int, row_size: int) -> Iterator[slice]:
    """Slices of the rows that each hold about ``PAIRS_AT_ONCE`` elements."""
    step = max(PAIRS_AT_ONCE // max(row_size, 1), 1)
    for start in range(0, num_rows, step):
        yield slice(start, start + step)


def take_columns(matrix: Tensor, inds: Tensor) -> Tensor:
    """``matrix[:, inds]``, several times faster on a CPU."""
    num_rows = matrix.shape[0]
    columns = matrix.gather(1, inds.flatten().expand(num_rows, -1))
    return columns.view(num_rows, *inds.shape)


def sides_at(bboxes: Tensor, inds: Tensor) -> Tensor:
    """The sides (4, ...) of the rows ``inds`` (...) of boxes (n, 4)."""
    return take_columns(bboxes.T, inds)


def require_finite(bboxes: Tensor, name: str) -> None:
    if math.isfinite(bboxes.sum()):
        return
    is_bad = ~bboxes.isfinite().all(1)
    first_bad = int(is_bad.int().argmax())
    raise ValueError(
        f"{name}[{first_bad}] is {bboxes[first_bad].tolist()}, but coordinates must be finite. "
        "Check the annotations, and the transforms that produced it."
    )


def box_centers(sides: Tensor) -> Tensor:
    """The centers (2, ...) of sides (4, ...)."""
    top_left, bottom_right = sides.chunk(2)
    return (top_left + bottom_right).mul_(0.5)


def centers_of_bboxes(bboxes: Tensor) -> Tensor:
    """The contiguous centers (2, n) of boxes (n, 4)."""
    x1, y1, x2, y2 = bboxes.unbind(1)
    return torch.stack([x1 + x2, y1 + y2]).mul_(0.5)


def to_sides(bboxes: Tensor) -> Tensor:
    """Boxes (n, 4) as contiguous sides (4, n)."""
    return torch.stack(bboxes.unbind(1))


def box_area(sides: Tensor) -> Tensor:
    top_left, bottom_right = sides.chunk(2)
    return _area_between(top_left, bottom_right)


def _area_between(top_left: Tensor, bottom_right: Tensor) -> Tensor:
    width, height = (bottom_right - top_left).unbind()
    return width * height


def _intersection(tl1: Tensor, br1: Tensor, tl2: Tensor, br2: Tensor) -> Tensor:
    """The area that two boxes share, from their top-left and bottom-right corners."""
    width, height = br1.minimum(br2).sub_(tl1.maximum(tl2)).relu_().unbind()
    return width * height


def iou(sides1: Tensor, sides2: Tensor) -> Tensor:
    tl1, br1 = sides1.chunk(2)
    tl2, br2 = sides2.chunk(2)
    intersection = _intersection(tl1, br1, tl2, br2)
    union = (_area_between(tl1, br1) + _area_between(tl2, br2)).sub_(intersection)
    return intersection.div_(union.clamp_min_(MIN_AREA))


def iof(sides1: Tensor, sides2: Tensor) -> Tensor:
    """The share of the first box that the second covers."""
    tl1, br1 = sides1.chunk(2)
    tl2, br2 = sides2.chunk(2)
    return _intersection(tl1, br1, tl2, br2).div_(_area_between(tl1, br1).clamp_min_(MIN_AREA))


def depth_inside(points: Tensor, sides: Tensor) -> Tensor:
    """The distance from each point to the nearest side of its box; negative outside the box."""
    top_left, bottom_right = sides.chunk(2)
    return torch.minimum(points - top_left, bottom_right - points).amin(0)


def centerness(points: Tensor, sides: Tensor) -> Tensor:
    """FCOS's centerness.

    Args:
        points: (2, ...).
        sides: (4, ...), the box of each point.

    Returns:
        (...): 1 at the box's center, 0 on its sides and outside.
    """
    left_top = points - sides[:2]
    right_bottom = sides[2:] - points
    nearer = torch.minimum(left_top, right_bottom).relu_()
    further = torch.maximum(left_top, right_bottom).clamp_min_(1e-12)
    ratio_x, ratio_y = (nearer / further).unbind()
    return (ratio_x * ratio_y).sqrt()


def max_iof(bboxes: Tensor, regions: Tensor) -> Tensor:
    """The largest share of each of the boxes (n, 4) that one of the regions (r, 4) covers."""
    largest = bboxes.new_zeros(len(bboxes))
    if len(regions):
        sides = to_sides(bboxes)[:, None]
        for rows in chunk_slices(len(regions), len(bboxes)):
            largest.clamp_min_(iof(sides, regions[rows].T[..., None]).amax(0))
    return largest


def points_in_regions(points: Tensor, regions: Tensor) -> Tensor:
    """Which of the points (2, n) lie in or on one of the regions (r, 4)."""
    is_inside = points.new_zeros(points.shape[1], dtype=torch.bool)
    for rows in chunk_slices(len(regions), len(is_inside)):
        depths = depth_inside(points[:, None], regions[rows].T[..., None])
        is_inside |= depths.amax(0) >= 0
    return is_inside
