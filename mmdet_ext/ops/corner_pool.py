"""Corner pooling: the running maximum of rectified maps along rows or columns.

``torch.cummax`` walks each line alone and keeps 8 bytes a value for its backward pass. This is a
Brent-Kung scan, about 2 log n vectorised steps over twice the data, and keeps one.
"""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

FEW_VALUES = 1 << 14  # up to which one call of cummax is faster than the steps of a scan
Step = tuple[slice, slice]  # places on a line, and those that each takes in


@lru_cache(maxsize=256)
def _scan_steps(length: int, sign: int) -> tuple[list[Step], list[Step]]:
    """The sweeps up and down, after which a place has taken in all ahead (1) or behind (-1)."""

    def step(gap: int, first: int) -> Step:
        if sign < 0:
            return slice(first, None, 2 * gap), slice(first - gap, -gap, 2 * gap)
        start, end = (length - 1 - first) % (2 * gap), length - first
        return slice(start, end, 2 * gap), slice(start + gap, end + gap, 2 * gap)

    gaps = [1 << power for power in range(length.bit_length() - 1)]
    down = [step(gap, 3 * gap - 1) for gap in reversed(gaps) if 3 * gap <= length]
    return [step(gap, 2 * gap - 1) for gap in gaps], down


class _RunningMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, dim: int, sign: int) -> Tensor:
        pooled = values.relu()
        lines, (up, down) = pooled.movedim(dim, 0), _scan_steps(values.shape[dim], sign)
        for own, other in up + down:
            lines[own].clamp_min_(lines[other])
        if ctx.needs_input_grad[0]:
            ctx.save_for_backward((values == pooled).logical_and_(values > 0))
            ctx.dim, ctx.sign = dim, sign
        return pooled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        # Each output came from the nearest record, as in cummax among equal values. So the
        # gradients are summed the other way, in runs that a record ends.
        (is_record,) = ctx.saved_tensors
        sums = torch.empty_like(is_record, dtype=gradient.dtype).copy_(gradient)
        lines, joins = sums.movedim(ctx.dim, 0), torch.ones_like(sums).movedim(ctx.dim, 0)
        near, far = (slice(None, -1), slice(1, None))[:: -ctx.sign]
        joins[near] = ~is_record.movedim(ctx.dim, 0)[far]
        up, down = _scan_steps(len(lines), -ctx.sign)
        for own, other in up:
            lines[own].addcmul_(lines[other], joins[own])
            joins[own].mul_(joins[other])
        for own, other in down:
            lines[own].addcmul_(lines[other], joins[own])
        return sums.mul_(is_record), None, None


def _traceable_max(values: Tensor, dim: int) -> Tensor:
    """A running maximum that never writes in place, in the same steps for lines up to 4,096."""
    lines = values.transpose(0, dim)
    for gap in (1 << power for power in range(12)):
        lines = torch.cat([lines[:gap], lines[gap:].maximum(lines[:-gap])])
    return lines.transpose(0, dim)


def corner_pool(maps: Tensor, dim: int, sign: int) -> Tensor:
    """ReLU, then each cell's maximum along ``dim`` (2 or 3): ahead if sign is 1, behind if -1.

    The ReLU is here so that its output need not be kept for the backward pass.
    With sign 0 it is the maximum of the whole line, which is CenterNet's centre pooling.
    """
    if sign == 0:
        return maps.amax(dim, keepdim=True).relu()
    exporting = torch.onnx.is_in_onnx_export()
    if not exporting and maps.numel() > FEW_VALUES:
        return _RunningMax.apply(maps, dim, sign)
    lines = maps.relu() if sign < 0 else maps.flip(dim).relu_()
    pooled = _traceable_max(lines, dim) if exporting else lines.cummax(dim).values
    return pooled if sign < 0 else pooled.flip(dim)
