"""A test pipeline's transforms in operators that can be traced."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import mmcv.transforms
import torch
import torch.nn.functional as F
from mmdet.datasets import transforms as stock
from torch import Tensor

from mmdet_ext.apis.export.graph import ExportError, spatial_size
from mmdet_ext.apis.export.resize import INTERPOLATIONS, resize
from mmdet_ext.data.transforms import RandomCenterCropPad

WAY_OUT = "Export with --resized-input, and prepare the image outside the file."


class Prepared(NamedTuple):
    """A photo after some of the transforms."""

    image: Tensor  # (3, H, W) in float32
    scale_factor: Tensor  # (2,) x and y
    border: Tensor  # (2,) the padding at the left and at the top


def prepare(photo: Tensor, transforms: Sequence[Any]) -> Prepared:
    """What the transforms between loading and packing make of a photo (H, W, 3) of uint8."""
    steps = list(transforms)
    if steps and type(steps[0]) in (stock.Resize, mmcv.transforms.Resize):
        prepared = _resized(photo, steps.pop(0))
    else:
        prepared = Prepared(photo.permute(2, 0, 1).float(), torch.ones(2), torch.zeros(2))
    for step in steps:
        if type(step) not in _PADDINGS:
            raise ExportError(f"The test pipeline's {step} cannot be exported. {WAY_OUT}")
        prepared = _PADDINGS[type(step)](prepared, step)
    return prepared


def _resized(photo: Tensor, step: Any) -> Prepared:
    if step.interpolation not in INTERPOLATIONS or step.backend != "cv2" or step.scale is None:
        raise ExportError(
            f"The test pipeline's Resize must have a scale, and OpenCV's "
            f"{' or '.join(INTERPOLATIONS)} interpolation. {WAY_OUT}"
        )
    old_size = spatial_size(photo[..., 0]).double()
    if step.keep_ratio:
        limits = old_size.new_tensor([max(step.scale), min(step.scale)])
        factor = (limits / torch.stack([old_size.max(), old_size.min()])).amin(0, keepdim=True)
        size = (old_size * factor + 0.5).floor().clamp_min(1)
    else:
        size = old_size.new_tensor(step.scale)
    image = resize(photo, size.long(), step.interpolation)
    return Prepared(image, (size / old_size).float(), border=torch.zeros(2))


def _padded(prepared: Prepared, step: Any) -> Prepared:
    """``Pad``: at the right and at the bottom."""
    if step.padding_mode != "constant":
        raise ExportError(f"The test pipeline's Pad must have a constant value. {WAY_OUT}")
    size = spatial_size(prepared.image).long()
    new_size = size.max().repeat(2) if step.pad_to_square else size
    if step.size_divisor is not None:
        new_size = _round_up(new_size, step.size_divisor)
    elif step.size is not None:
        new_size = size.maximum(torch.tensor(step.size))
    return _on_canvas(prepared, new_size, torch.zeros_like(size), step.pad_val.get("img", 0))


def _centered(prepared: Prepared, step: Any) -> Prepared:
    """``RandomCenterCropPad`` in test mode: on all sides."""
    size = spatial_size(prepared.image).long()
    mode, number = step.test_pad_mode
    if mode == "size_divisor":
        new_size = _round_up(size, number)
    elif number & (number + 1) == 0:  # an "or" with 2 ** n - 1
        new_size = _round_up(size + 1, number + 1) - 1 + step.test_pad_add_pix
    else:
        raise ExportError(f"test_pad_mode={step.test_pad_mode} cannot be exported. {WAY_OUT}")
    border = new_size // 2 - size // 2
    # mmdet pastes an even number of rows and columns, which may leave out the image's last.
    width, height = (size.minimum(size // 2 + new_size // 2)).unbind()
    pasted = prepared._replace(image=prepared.image[:, :height, :width])
    return _on_canvas(pasted, new_size, border, step.mean)


def _round_up(sides: Tensor, divisor: int) -> Tensor:
    return (sides + divisor - 1) // divisor * divisor


def _on_canvas(prepared: Prepared, size: Tensor, border: Tensor, color: Any) -> Prepared:
    left, top = border.unbind()
    right, bottom = (size - border - spatial_size(prepared.image).long()).unbind()
    padding: Any = (left, right, top, bottom)
    is_canvas = F.pad(torch.zeros_like(prepared.image[:1]), padding, value=1)
    canvas = is_canvas * torch.tensor(color, dtype=torch.float32).view(-1, 1, 1)
    image = F.pad(prepared.image, padding) + canvas
    return Prepared(image, prepared.scale_factor, prepared.border + border)


_PADDINGS: dict[type, Callable[[Prepared, Any], Prepared]] = {
    stock.Pad: _padded,
    mmcv.transforms.Pad: _padded,
    stock.RandomCenterCropPad: _centered,
    RandomCenterCropPad: _centered,
}
