"""A neck that gives a corner head its one map."""

from collections.abc import Sequence

import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn


@MODELS.register_module(force=True)
class FinestLevelFPN(BaseModule):
    """The finest level of mmdet's ``FPN``, without the layers that only the other levels need.

    Args:
        in_channels: Of each of the backbone's maps, finest first.
        out_channels: Of the output.
    """

    def __init__(self, in_channels: Sequence[int], out_channels: int) -> None:
        super().__init__(init_cfg=dict(type="Xavier", layer="Conv2d", distribution="uniform"))
        self.lateral_convs = nn.ModuleList(
            nn.Conv2d(channels, out_channels, 1) for channels in in_channels
        )
        self.out_conv = ConvModule(out_channels, out_channels, 3, padding=1, act_cfg=None)

    def forward(self, feats: Sequence[Tensor]) -> tuple[Tensor]:
        """Merge the maps from the coarsest down.

        Args:
            feats: The backbone's maps (B, in_channels[i], H_i, W_i), finest first.

        Returns:
            A tuple of one map (B, out_channels, H_0, W_0).
        """
        laterals = [conv(feat) for conv, feat in zip(self.lateral_convs, feats, strict=True)]
        merged = laterals.pop()
        for lateral in reversed(laterals):
            merged = lateral + F.interpolate(merged, lateral.shape[2:])
        return (self.out_conv(merged),)
