"""A corner head's neck, whose every cell knows what lies round it."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn

CONTEXT_KERNELS = (1, 3, 7)  # in cells of the coarsest map


@MODELS.register_module(force=True)
class ContextFPN(BaseModule):
    """One fine map from a pyramid, with norms, and with maxima over windows at the coarsest level.

    A box's corner lies beside its object, so what marks it must come from some way off.

    Args:
        in_channels: Of each of the backbone's maps, finest first.
        out_channels: Of the output.
    """

    def __init__(self, in_channels: Sequence[int], out_channels: int) -> None:
        super().__init__(init_cfg=dict(type="Normal", layer="Conv2d", std=0.03))
        norm_cfg = dict(type="BN")
        self.lateral_convs = nn.ModuleList(
            ConvModule(channels, out_channels, 1, norm_cfg=norm_cfg) for channels in in_channels
        )
        # In a Sequential, since mmengine would let a bare ConvModule start its weights anew.
        context_channels = len(CONTEXT_KERNELS) * out_channels
        self.context_conv = nn.Sequential(
            ConvModule(context_channels, out_channels, 1, norm_cfg=norm_cfg)
        )
        self.out_conv = nn.Sequential(
            ConvModule(out_channels, out_channels, 3, padding=1, norm_cfg=norm_cfg)
        )

    def forward(self, feats: Sequence[Tensor]) -> tuple[Tensor]:
        """Merge the maps from the coarsest down.

        Args:
            feats: The backbone's maps (B, in_channels[i], H_i, W_i), finest first.

        Returns:
            A tuple of one map (B, out_channels, H_0, W_0).
        """
        laterals = [conv(feat) for conv, feat in zip(self.lateral_convs, feats, strict=True)]
        coarsest = laterals.pop()
        maxima = [F.max_pool2d(coarsest, kernel, 1, kernel // 2) for kernel in CONTEXT_KERNELS]
        merged = self.context_conv(torch.cat(maxima, 1))
        for lateral in reversed(laterals):
            merged = lateral + F.interpolate(merged, lateral.shape[2:])
        return (self.out_conv(merged),)
