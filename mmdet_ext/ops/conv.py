"""A convolution whose backward pass stays fast on channels-last maps.

On a CPU without AVX-512, oneDNN takes three times as long over a weight's gradient in that layout.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SLOW_WEIGHT_GRADIENT = torch.backends.cpu.get_cpu_capability() == "AVX2"
WIDE = 128  # channels; below, matrix products are no faster


def _row_of_taps(inputs: Tensor, outputs: Tensor) -> list[Tensor]:
    """The gradients (O, C) of three taps side by side, from maps (H, W, C) and (H, W, O).

    With the cells as rows, a step sideways is a slice. What wraps round a line's end is taken off.
    """
    x, g = inputs.flatten(0, 1), outputs.flatten(0, 1).T
    return [
        g[:, 1:] @ x[:-1] - outputs[1:, 0].T @ inputs[:-1, -1],
        g @ x,
        g[:, :-1] @ x[1:] - outputs[:-1, -1].T @ inputs[1:, 0],
    ]


def _weight_gradient(maps: Tensor, gradient: Tensor) -> Tensor:
    total = maps.new_zeros(9, gradient.shape[1], maps.shape[1])
    for x, g in zip(maps.permute(0, 2, 3, 1), gradient.permute(0, 2, 3, 1), strict=True):
        rows = (x[:-1], g[1:]), (x, g), (x[1:], g[:-1])
        total += torch.stack([tap for row in rows for tap in _row_of_taps(*row)])
    return total.permute(1, 2, 0).unflatten(2, (3, 3))


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        output = F.conv2d(maps, weight, bias, padding=1)
        ctx.save_for_backward(maps.to(output.dtype), weight.to(output.dtype))  # as autocast chose
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (maps, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        for_weight = _weight_gradient(maps, gradient) if wanted[1] else None
        for_maps = F.conv_transpose2d(gradient, weight, padding=1) if wanted[0] else None
        return for_maps, for_weight, gradient.sum((0, 2, 3)) if wanted[2] else None


class SameSizeConv(nn.Conv2d):
    """Takes ``nn.Conv2d``'s arguments, which must keep the map's size."""

    def forward(self, maps: Tensor) -> Tensor:
        slow = SLOW_WEIGHT_GRADIENT and maps.is_cpu and self.in_channels >= WIDE
        if slow and self.kernel_size == (3, 3) and torch.is_grad_enabled():
            return _Convolve.apply(maps, self.weight, self.bias)
        return super().forward(maps)
