"""Geometry of boxes, on sides (4, ...) that broadcast against each other."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

PAIRS_AT_ONCE = 1 << 19  # bounds every temporary that would otherwise be priors x boxes


def chunks(rows: int, row_size: int) -> Iterator[slice]:
    """Slices of ``rows`` that each hold about PAIRS_AT_ONCE elements."""
    step = max(PAIRS_AT_ONCE // max(row_size, 1), 1)
    return (slice(start, start + step) for start in range(0, rows, step))


def pick(columns: Tensor, index: Tensor) -> Tensor:
    """``columns[:, index]`` for (d, n) columns, several times faster on a CPU."""
    rows = columns.shape[0]
    return columns.gather(1, index.flatten().expand(rows, -1)).view(rows, *index.shape)


def sides_at(boxes: Tensor, index: Tensor) -> Tensor:
    """The sides (4, ...) of the rows ``index`` (...) of boxes (n, 4)."""
    return pick(boxes.T, index)


def require_finite(boxes: Tensor, name: str) -> None:
    if math.isfinite(boxes.sum()):
        return
    bad = int((~boxes.isfinite()).any(1).int().argmax())
    raise ValueError(
        f"{name}[{bad}] is {boxes[bad].tolist()}, but coordinates must be finite. "
        "Check the annotations, and the transforms that produced it."
    )


def centres(boxes: Tensor) -> Tensor:
    """The centres (2, n) of boxes (n, 4)."""
    x1, y1, x2, y2 = boxes.unbind(1)
    return torch.stack([x1 + x2, y1 + y2]).mul_(0.5)


def area(sides: Tensor) -> Tensor:
    return _spanned(*sides.chunk(2))


def _spanned(low: Tensor, high: Tensor) -> Tensor:
    return torch.mul(*(high - low).unbind())


def _shared(a: Sequence[Tensor], b: Sequence[Tensor]) -> Tensor:
    """The area that two boxes share, each given as its low and its high corner."""
    return torch.mul(*a[1].minimum(b[1]).sub_(a[0].maximum(b[0])).relu_().unbind())


def iou(a: Tensor, b: Tensor) -> Tensor:
    first, second = a.chunk(2), b.chunk(2)
    shared = _shared(first, second)
    return shared.div_((_spanned(*first) + _spanned(*second)).sub_(shared).clamp_min_(1e-6))


def iof(a: Tensor, b: Tensor) -> Tensor:
    """The share of ``a`` that ``b`` covers."""
    return _shared(a.chunk(2), b.chunk(2)).div_(area(a).clamp_min_(1e-6))


def depth_inside(points: Tensor, sides: Tensor) -> Tensor:
    """The distance from points (2, ...) to the nearest side; negative outside the box."""
    low, high = sides.chunk(2)
    return torch.minimum(points - low, high - points).amin(0)


def centerness(points: Tensor, sides: Tensor) -> Tensor:
    """FCOS's measure of points (2, ...): 1 at the box's centre, 0 on its sides and outside."""
    before, after = points - sides[:2], sides[2:] - points
    ratio = torch.minimum(before, after).relu_() / torch.maximum(before, after).clamp_min_(1e-12)
    return (ratio[0] * ratio[1]).sqrt()


def most_covered(boxes: Tensor, regions: Tensor) -> Tensor:
    """The largest share of each of the boxes (n, 4) that one of the regions (r, 4) covers."""
    share = boxes.new_zeros(len(boxes))
    if len(regions):
        sides = torch.stack(boxes.unbind(1))[:, None]
        for some in chunks(len(regions), len(boxes)):
            share.clamp_min_(iof(sides, regions[some].T[..., None]).amax(0))
    return share


def in_any(points: Tensor, regions: Tensor) -> Tensor:
    """Which of the points (2, n) lie in or on one of the regions (r, 4)."""
    inside = points.new_zeros(points.shape[1], dtype=torch.bool)
    for some in chunks(len(regions), len(inside)):
        inside |= depth_inside(points[:, None], regions[some].T[..., None]).amax(0) >= 0
    return inside
