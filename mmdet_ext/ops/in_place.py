"""Layers that write over a large map on a CPU, where no gradient is needed.

The allocator gives such a map back to the system, so each new one is zeroed page by page. For a
1x1 convolution or a norm, that takes longer than the arithmetic.
"""

import torch
from torch import Tensor, nn

from mmdet_ext.ops.conv import has_onednn, runs_eagerly_on_cpu

MIN_BYTES = 8 << 20  # a smaller map gets pages that are already in use


def is_worth_overwriting(feat: Tensor) -> bool:
    """Whether the functions here take this map, and are the faster for it."""
    return (
        runs_eagerly_on_cpu(feat)
        and feat.nbytes >= MIN_BYTES
        and feat.is_contiguous(memory_format=torch.channels_last)
        and has_onednn()
    )


def add_conv1x1_relu_(shortcut: Tensor, feat: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Overwrite ``shortcut`` with ``relu(shortcut + conv2d(feat, weight, bias))``."""
    return torch.ops.mkldnn._convolution_pointwise_.binary(
        shortcut,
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


def group_norm_(feat: Tensor, norm: nn.GroupNorm) -> Tensor:
    """Overwrite a map (B, C, H, W) with ``norm(feat)``, for a norm with a weight and a bias."""
    weights = norm.weight.view(norm.num_groups, -1)
    biases = norm.bias.view(norm.num_groups, -1)
    for image in feat.split(1):
        means, variances = torch.batch_norm_update_stats(image, None, None, momentum=0.0)
        means = means.view_as(weights)
        group_means = means.mean(1, keepdim=True)
        squared_deviations = variances.view_as(weights) + (means - group_means).square()
        scales = weights * torch.rsqrt(squared_deviations.mean(1, keepdim=True) + norm.eps)
        shifts = biases - group_means * scales
        torch.addcmul(shifts.view(-1, 1, 1), image, scales.view(-1, 1, 1), out=image)
    return feat
