"""The layers of one kind of keypoint on one stack, and what they predict."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule
from torch import Tensor, nn

from mmdet_ext.ops.cells import Branch
from mmdet_ext.ops.conv import SameSizeConv
from mmdet_ext.ops.corner_pool import corner_pool

SIGNS = {"tl": 1, "br": -1, "ct": 0}  # which way the centre lies, by each keypoint's prefix
Layers = Mapping[str, Any]  # by stock's names, without the prefix


class Readings(NamedTuple):
    """What is predicted at N cells, each (N, .). None where the head has no such branch."""

    offset: Tensor
    guiding_shift: Tensor | None = None
    code: Tensor | None = None  # what the grouping pairs by


class KeypointMaps(NamedTuple):
    """A heatmap, and a way to get the other predictions at any cells."""

    heat: Tensor  # logits (B, C, H, W)
    read: Callable[[Tensor], Readings]


class KeypointPool(nn.Module):
    """CornerNet's pooling block: a vertical and a horizontal maximum beside a shortcut."""

    def __init__(self, channels: int, pooled_channels: int, sign: int, norm_cfg: Any) -> None:
        super().__init__()
        self.sign = sign

        def conv(inputs: int, outputs: int, kernel: int, **more: Any) -> ConvModule:
            same = dict(padding=kernel // 2, conv_cfg=dict(type=SameSizeConv))
            return ConvModule(inputs, outputs, kernel, norm_cfg=norm_cfg, **same, **more)

        self.direction1_conv = conv(channels, pooled_channels, 3, act_cfg=None)
        self.direction2_conv = conv(channels, pooled_channels, 3, act_cfg=None)
        self.aftpool_conv = conv(pooled_channels, channels, 3, act_cfg=None)
        self.conv1 = conv(channels, channels, 1, act_cfg=None)
        self.conv2 = conv(channels, channels, 3)

    def forward(self, maps: Tensor) -> Tensor:
        merged = self.aftpool_conv(
            corner_pool(self.direction1_conv(maps), 2, self.sign)
            + corner_pool(self.direction2_conv(maps), 3, self.sign)
        )
        return self.conv2(merged.add_(self._shortcut(maps)).relu_())

    def _shortcut(self, maps: Tensor) -> Tensor:
        """``conv1``. Its 1x1 convolution is run again in the backward pass, in place of being
        kept for the norm: a hundredth of the head's arithmetic for a tenth of its memory."""
        conv, norm = self.conv1.conv, self.conv1.norm
        raw = conv(maps)
        if norm is None or not raw.requires_grad:
            return raw if norm is None else norm(raw)
        address, dtype = (raw.data_ptr(), raw.shape), raw.dtype

        def pack(saved: Tensor) -> Tensor | None:
            return None if (saved.data_ptr(), saved.shape) == address else saved.detach()

        def unpack(saved: Tensor | None) -> Tensor:
            return F.conv2d(maps.to(dtype), conv.weight.to(dtype)) if saved is None else saved

        with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
            return norm(raw)


def pooled_branch(channels: int, hidden: int, outputs: int, prior: float | None = None) -> Branch:
    """A branch that starts as CornerNet's do; with ``prior``, as a heatmap of that value."""
    branch = Branch(channels, hidden, outputs)
    nn.init.kaiming_normal_(branch.first.weight, mode="fan_out", nonlinearity="relu")
    assert branch.first.bias is not None and branch.last.bias is not None
    nn.init.zeros_(branch.first.bias)
    if prior is not None:
        nn.init.constant_(branch.last.bias, math.log(prior / (1 - prior)))
    return branch
