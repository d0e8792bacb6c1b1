"""Layers for large channels-last fp32 maps on a CPU, which spare the cost of new pages.

For a 1x1 convolution or a norm, faulting in the output takes longer than the arithmetic.
So these write over a map that is no longer needed, or make fewer maps than torch's own do.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MIN_BYTES = 8 << 20  # a smaller map gets pages that are already in use


def add_conv_relu_(total: Tensor, feat: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Write ``relu(total + conv2d(feat, weight, bias))`` over ``total``, without a gradient."""
    return torch.ops.mkldnn._convolution_pointwise_.binary(
        total,
        feat,
        weight,
        bias,
        padding=[0, 0],
        stride=[1, 1],
        dilation=[1, 1],
        groups=1,
        binary_attr="add",
        alpha=None,
        unary_attr="relu",
        unary_scalars=[],
        unary_algorithm=None,
    )


def _write_group_norm(
    output: Tensor, feat: Tensor, norm: nn.GroupNorm, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the means and the inverse standard deviations (B, num_groups)."""
    stats = [torch.batch_norm_update_stats(image, None, None, 0.0) for image in feat.split(1)]
    by_group = (len(feat), norm.num_groups, -1)
    means, variances = (torch.stack(values).view(by_group) for values in zip(*stats, strict=True))
    group_means = means.mean(2, keepdim=True)
    squared_deviations = variances + (means - group_means).square()
    inverse_stds = torch.rsqrt(squared_deviations.mean(2, keepdim=True) + norm.eps)
    scales = weight.view(norm.num_groups, -1) * inverse_stds
    shifts = bias.view(norm.num_groups, -1) - group_means * scales
    by_channel = (len(feat), -1, 1, 1)
    torch.addcmul(shifts.view(by_channel), feat, scales.view(by_channel), out=output)
    return group_means.squeeze(2), inverse_stds.squeeze(2)


class _GroupNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, feat: Tensor, norm: nn.GroupNorm, weight: Tensor, bias: Tensor) -> Tensor:
        output = torch.empty_like(feat)
        means, inverse_stds = _write_group_norm(output, feat, norm, weight, bias)
        ctx.save_for_backward(feat, weight, bias, means, inverse_stds)
        ctx.eps = norm.eps
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        feat, weight, bias, means, inverse_stds = ctx.saved_tensors
        num_groups = means.shape[1]
        if torch.is_grad_enabled():  # a second derivative is wanted, which torch's layer has

            def norm(feat: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
                return F.group_norm(feat, num_groups, weight, bias, ctx.eps)

            pull_back = torch.func.vjp(norm, feat, weight, bias)[1]
            grad_feat, grad_weight, grad_bias = pull_back(grad_output)
            return grad_feat, None, grad_weight, grad_bias

        num_imgs, channels, height, width = feat.shape
        for_feat, _, for_weight, for_bias = ctx.needs_input_grad
        grad_feat, grad_weight, grad_bias = torch.ops.aten.native_group_norm_backward(
            grad_output.contiguous(memory_format=torch.channels_last),
            feat,
            means,
            inverse_stds,
            weight,
            N=num_imgs,
            C=channels,
            HxW=height * width,
            group=num_groups,
            output_mask=[for_feat, for_weight, for_bias],
        )
        return grad_feat, None, grad_weight, grad_bias


def group_norm(feat: Tensor, norm: nn.GroupNorm) -> Tensor:
    """``norm(feat)``, for a norm with a weight and a bias."""
    return _GroupNorm.apply(feat, norm, norm.weight, norm.bias)


def group_norm_(feat: Tensor, norm: nn.GroupNorm) -> Tensor:
    """The same without a gradient, written over ``feat``."""
    _write_group_norm(feat, feat, norm, norm.weight, norm.bias)
    return feat


def halving_max_pool(feat: Tensor) -> Tensor:
    """``F.max_pool2d(feat, 3, stride=2, padding=1)`` without a gradient, so without its indices."""
    for dim in (2, 3):
        side = feat.shape[dim]
        shape = list(feat.shape)
        shape[dim] = (side + 1) // 2
        lines = feat.movedim(dim, 0)
        feat = torch.empty(
            shape, dtype=feat.dtype, device=feat.device, memory_format=torch.channels_last
        )
        pooled = feat.movedim(dim, 0).copy_(lines[::2])
        pooled[: side // 2].clamp_min_(lines[1::2])
        pooled[1:].clamp_min_(lines[1:-1:2])
    return feat
