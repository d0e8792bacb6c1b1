"""Corner pooling: the running maximum of a rectified map along its rows or columns.

``torch.cummax`` walks each line alone and keeps 8 bytes a value for its backward pass. This is a
Brent-Kung scan, about 2 log n vectorized steps over twice the data, and keeps one byte.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

# By mmcv's names: the dimension that is pooled, and whether the maximum runs from its end.
DIRECTIONS = {"top": (2, True), "bottom": (2, False), "left": (3, True), "right": (3, False)}
MAX_CUMMAX_VALUES = 1 << 14  # up to which one call of cummax is faster than the steps of a scan
ONNX_STEPS = 12  # enough for lines of 2 ** 12 cells


class _Step(NamedTuple):
    """Each position in ``dst`` of a line takes in the matching position in ``src``."""

    dst: slice
    src: slice


@lru_cache(maxsize=256)
def _scan_steps(length: int, reverse: bool) -> tuple[list[_Step], list[_Step]]:
    """The up-sweep and the down-sweep, after which a position has taken in all before it.

    With ``reverse``, it has taken in all after it.
    """

    def step(gap: int, start: int) -> _Step:
        stride = 2 * gap
        if not reverse:
            return _Step(slice(start, None, stride), slice(start - gap, -gap, stride))
        # The same positions, counted from the end: torch has no negative strides.
        stop = length - start
        start = (stop - 1) % stride
        return _Step(slice(start, stop, stride), slice(start + gap, stop + gap, stride))

    gaps = [2**power for power in range(length.bit_length() - 1)]
    up_sweep = [step(gap, 2 * gap - 1) for gap in gaps]
    down_sweep = [step(gap, 3 * gap - 1) for gap in reversed(gaps) if 3 * gap <= length]
    return up_sweep, down_sweep


class _RunningMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, feat: Tensor, dim: int, reverse: bool) -> Tensor:
        pooled = feat.relu()
        lines = pooled.movedim(dim, 0)
        up_sweep, down_sweep = _scan_steps(len(lines), reverse)
        for dst, src in up_sweep + down_sweep:
            lines[dst].clamp_min_(lines[src])
        if ctx.needs_input_grad[0]:
            is_new_max = (feat == pooled).logical_and_(feat > 0)
            ctx.save_for_backward(is_new_max)
            ctx.dim = dim
            ctx.reverse = reverse
        return pooled

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        # Each output is a copy of the last new maximum, as in cummax among equal values. So the
        # gradients are summed in the opposite direction, in segments that end at a new maximum.
        (is_new_max,) = ctx.saved_tensors
        sums = torch.empty_like(is_new_max, dtype=grad_output.dtype).copy_(grad_output)
        lines = sums.movedim(ctx.dim, 0)
        ends_segment = is_new_max.movedim(ctx.dim, 0)
        same_segment = torch.ones_like(lines)  # 1 where a position may take in its source
        if ctx.reverse:
            same_segment[1:] = ~ends_segment[:-1]
        else:
            same_segment[:-1] = ~ends_segment[1:]

        up_sweep, down_sweep = _scan_steps(len(lines), not ctx.reverse)
        for dst, src in up_sweep:
            lines[dst].addcmul_(lines[src], same_segment[dst])
            same_segment[dst].mul_(same_segment[src])
        for dst, src in down_sweep:
            lines[dst].addcmul_(lines[src], same_segment[dst])
        return sums.mul_(is_new_max), None, None


def _cummax(feat: Tensor, dim: int) -> Tensor:
    if not torch.onnx.is_in_onnx_export():
        return feat.cummax(dim).values
    # ONNX has no cummax. These steps never write in place, and are the same for every size.
    lines = feat.transpose(0, dim)
    for power in range(ONNX_STEPS):
        gap = 2**power
        lines = torch.cat([lines[:gap], lines[gap:].maximum(lines[:-gap])])
    return lines.transpose(0, dim)


def corner_pool(feat: Tensor, direction: str) -> Tensor:
    """mmcv's ``CornerPool(direction)`` after a ReLU.

    The ReLU is here so that its output need not be kept for the backward pass.

    Args:
        feat: (B, C, H, W).
        direction: "top" gives each cell the maximum of itself and all cells below it, "left" of
            all to its right, "bottom" of all above, and "right" of all to its left.

    Returns:
        (B, C, H, W).
    """
    dim, reverse = DIRECTIONS[direction]
    if not torch.onnx.is_in_onnx_export() and feat.numel() > MAX_CUMMAX_VALUES:
        return _RunningMax.apply(feat, dim, reverse)
    if reverse:
        return _cummax(feat.flip(dim).relu_(), dim).flip(dim)
    return _cummax(feat.relu(), dim)


def center_pool(feat: Tensor, direction: str) -> Tensor:
    """The rectified maximum of each whole "column" (B, C, 1, W) or "row" (B, C, H, 1)."""
    return feat.amax(2 if direction == "column" else 3, keepdim=True).relu()
