"""Corner pooling: the running maximum of rectified maps along rows or columns.

``torch.cummax`` walks each line alone and keeps 8 bytes a value for its backward pass. This is a
Brent-Kung scan, about 2 log n vectorised steps over twice the data, and keeps one.
"""

from typing import Any

import torch
from torch import Tensor


def _scan_max_(values: Tensor, dim: int) -> Tensor:
    lines = values.movedim(dim, 0)
    gaps = [1 << power for power in range(len(lines).bit_length() - 1)]
    up = [(gap, 2 * gap - 1) for gap in gaps]
    down = [(gap, 3 * gap - 1) for gap in reversed(gaps)]
    for gap, first in up + down:
        lines[first :: 2 * gap].clamp_min_(lines[first - gap : -gap : 2 * gap])
    return values


def _traceable_max(values: Tensor, dim: int) -> Tensor:
    """The same without writing in place, and in the same steps for any line up to 4,096 long."""
    lines = values.relu().transpose(0, dim)
    for gap in (1 << power for power in range(12)):
        lines = torch.cat([lines[:gap], lines[gap:].maximum(lines[:-gap])])
    return lines.transpose(0, dim)


class _RunningMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, dim: int) -> Tensor:
        pooled = _scan_max_(values.relu(), dim)
        if ctx.needs_input_grad[0]:
            ctx.save_for_backward((values == pooled).logical_and_(values > 0))
            ctx.dim = dim
        return pooled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        # Each output came from the last record before it, as in cummax among equal values.
        (is_record,) = ctx.saved_tensors
        place = torch.arange(gradient.shape[ctx.dim], dtype=torch.int32, device=gradient.device)
        source = _scan_max_(is_record * place.view(-1, *[1] * (3 - ctx.dim)), ctx.dim).long()
        # scatter_add is fastest with the contiguous axis last.
        gradient, source = gradient.permute(0, 2, 3, 1), source.permute(0, 2, 3, 1)
        total = gradient.new_zeros(gradient.shape).scatter_add_(ctx.dim - 1, source, gradient)
        return total.permute(0, 3, 1, 2).mul_(is_record), None


def corner_pool(maps: Tensor, dim: int, sign: int) -> Tensor:
    """ReLU, then each cell's maximum along ``dim`` (2 or 3): ahead if sign is 1, behind if -1.

    The ReLU is here so that its output need not be kept for the backward pass.
    With sign 0 it is the maximum of the whole line, which is CenterNet's centre pooling.
    """
    if sign == 0:
        return maps.amax(dim, keepdim=True).relu()
    running_max = _traceable_max if torch.onnx.is_in_onnx_export() else _RunningMax.apply
    return running_max(maps, dim) if sign < 0 else running_max(maps.flip(dim), dim).flip(dim)
