"""A convolution whose backward pass stays fast on channels-last maps.

On a CPU without AVX-512, oneDNN takes three times as long over a weight's gradient in that layout.
There the gradient of each of the nine taps is found as a matrix product.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SLOW_WEIGHT_GRADIENT = torch.backends.cpu.get_cpu_capability() == "AVX2"
MIN_CHANNELS = 128  # below, matrix products are no faster


def _kernel_row_grads(feat: Tensor, grad_output: Tensor) -> list[Tensor]:
    """The gradients (O, C) of a kernel row's three taps, from maps (H, W, C) and (H, W, O).

    With the cells flattened, a step sideways is a slice. That also pairs the end of each row with
    the start of the next, so those pairs are subtracted.
    """
    inputs = feat.flatten(0, 1)  # (H * W, C)
    grads = grad_output.flatten(0, 1).T  # (O, H * W)
    left = grads[:, 1:] @ inputs[:-1] - grad_output[1:, 0].T @ feat[:-1, -1]
    middle = grads @ inputs
    right = grads[:, :-1] @ inputs[1:] - grad_output[:-1, -1].T @ feat[1:, 0]
    return [left, middle, right]


def _weight_grad(feat: Tensor, grad_output: Tensor) -> Tensor:
    """The gradient (O, C, 3, 3) of the weight, from maps (B, C, H, W) and (B, O, H, W)."""
    tap_grads = feat.new_zeros(9, grad_output.shape[1], feat.shape[1])
    for image, grad in zip(feat.permute(0, 2, 3, 1), grad_output.permute(0, 2, 3, 1), strict=True):
        top = _kernel_row_grads(image[:-1], grad[1:])
        middle = _kernel_row_grads(image, grad)
        bottom = _kernel_row_grads(image[1:], grad[:-1])
        tap_grads += torch.stack(top + middle + bottom)
    return tap_grads.permute(1, 2, 0).unflatten(2, (3, 3))


class _Conv3x3(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, feat: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        output = F.conv2d(feat, weight, bias, padding=1)
        ctx.save_for_backward(feat.to(output.dtype), weight.to(output.dtype))  # as autocast chose
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        feat, weight = ctx.saved_tensors
        for_feat, for_weight, for_bias = ctx.needs_input_grad
        grad_weight = _weight_grad(feat, grad_output) if for_weight else None
        grad_feat = F.conv_transpose2d(grad_output, weight, padding=1) if for_feat else None
        grad_bias = grad_output.sum((0, 2, 3)) if for_bias else None
        return grad_feat, grad_weight, grad_bias


class SameSizeConv(nn.Conv2d):
    """Takes ``nn.Conv2d``'s arguments, which must keep the map's size."""

    def forward(self, feat: Tensor) -> Tensor:
        is_slow = SLOW_WEIGHT_GRADIENT and feat.is_cpu and self.in_channels >= MIN_CHANNELS
        if is_slow and self.kernel_size == (3, 3) and torch.is_grad_enabled():
            return _Conv3x3.apply(feat, self.weight, self.bias)
        return super().forward(feat)
