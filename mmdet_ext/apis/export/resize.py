"""OpenCV's resizing in operators that can be traced, so that ONNX sees the pixels that torch does.

ONNX's own Resize has no area interpolation, and would first turn a whole photo into floats. These
read only the rows and columns that they need. Each side is resized by taps: for each of its M new
pixels, K old pixels and their weights.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from mmdet_ext.apis.export.graph import arange

INTERPOLATIONS = ("bilinear", "area")  # by mmcv's names
WEIGHT_ONE = 2048  # OpenCV's bilinear weights for 8-bit pixels are whole numbers


class Taps(NamedTuple):
    inds: Tensor  # (K, M)
    weights: Tensor  # (K, M)


def resize(image: Tensor, size: Tensor, interpolation: str) -> Tensor:
    """Resize pixels (H, W, 3) of uint8 to a width and a height (2,), as ``cv2.resize`` does.

    Returns:
        (3, height, width), whole numbers in float32.
    """
    img_h, img_w = (torch.as_tensor(side) for side in image.shape[:2])
    width, height = size.unbind()
    if interpolation == "bilinear":
        rows = _linear_taps(img_h, _between_centers(img_h, height))
        columns = _linear_taps(img_w, _between_centers(img_w, width))
        return _resize_linear(image, rows, columns)

    # Where it enlarges, OpenCV's area interpolation is a linear one. A graph has no branches, so
    # it holds both, and the one that is not wanted makes just one row.
    shrinks = (width <= img_w) & (height <= img_h)
    num_averaged = torch.where(shrinks, height, 1)
    num_enlarged = torch.where(shrinks, 1, height)
    rows = _area_taps(img_h, height)
    averaged = _resize_area(image, _first(rows, num_averaged), _area_taps(img_w, width))
    rows = _linear_taps(img_h, _between_edges(img_h, height))
    columns = _linear_taps(img_w, _between_edges(img_w, width))
    enlarged = _resize_linear(image, _first(rows, num_enlarged), columns)
    first_row = torch.where(shrinks, 0, num_averaged)
    return torch.cat([averaged, enlarged], 1).index_select(1, first_row + arange(height))


def _first(taps: Taps, count: Tensor) -> Taps:
    return Taps(taps.inds[:, :count], taps.weights[:, :count])


def _ratio(new: Tensor, old: Tensor) -> Tensor:
    """(1,) in float64. The exporter would compute with a tensor of no axes in float32."""
    return new.view(1).double() / old.view(1).double()


def _between_centers(old: Tensor, new: Tensor) -> Tensor:
    """Where each new pixel's center lies among the centers of the old ones."""
    step = 1 / _ratio(new, old)
    return ((arange(new).double() + 0.5) * step - 0.5).float()


def _between_edges(old: Tensor, new: Tensor) -> Tensor:
    """The old pixel in which each new one starts, plus the share of it that lies in the next."""
    scale = _ratio(new, old)
    starts = arange(new).double()
    inds = (starts * (1 / scale)).floor()
    shares = (starts + 1 - (inds + 1) * scale).float().clamp_min(0)
    return inds + (shares - shares.floor()).double()


def _linear_taps(old: Tensor, positions: Tensor) -> Taps:
    before = positions.floor()
    shares = (positions - before).float()
    inds = torch.stack([before, before + 1]).long().clamp_min(0).minimum(old - 1)
    return Taps(inds, (torch.stack([1 - shares, shares]) * WEIGHT_ONE).round())


def _area_taps(old: Tensor, new: Tensor) -> Taps:
    """Each old pixel weighs as much as a new one covers of it."""
    step = 1 / _ratio(new, old)
    starts = arange(new).double() * step
    inds = starts.floor() + arange(step.ceil().long()[0] + 1).double()[:, None]
    covered = ((inds + 1).minimum(starts + step) - inds.maximum(starts)).clamp_min(0)
    return Taps(inds.long().minimum(old - 1), (covered / step).float())


def _resize_linear(image: Tensor, rows: Taps, columns: Taps) -> Tensor:
    """In OpenCV's fixed-point steps, whose rounding differs from that of floats by one level."""
    channels = image[rows.inds].permute(0, 2, 3, 1)  # (2, W, 3, height)
    both_rows = []
    for pixels, weights in ((channels[0], rows.weights[0]), (channels[1], rows.weights[1])):
        across = (pixels[columns.inds].float() * columns.weights[..., None, None]).sum(0)
        weighted = (across / 2**4).floor().int() * weights.int()
        both_rows.append(weighted.div(2**16, rounding_mode="trunc"))
    upper, lower = both_rows
    return ((upper + lower + 2).float() / 4).floor().permute(1, 2, 0)


def _resize_area(image: Tensor, rows: Taps, columns: Taps) -> Tensor:
    """Across and then down, as OpenCV adds them up, since that decides how a half is rounded."""
    by_column = image[rows.inds].permute(2, 0, 3, 1)  # (W, K, 3, height)
    across = (by_column[columns.inds].float() * columns.weights[..., None, None, None]).sum(0)
    means = (across.permute(1, 2, 3, 0) * rows.weights[:, None, :, None]).sum(0)
    # OpenCV rounds a half up where it halves both sides, and else to the even number.
    is_halved = (rows.weights[0, 0] == 0.5) & (columns.weights[0, 0] == 0.5)
    return torch.where(is_halved, (means + 0.5).floor(), means.round())
