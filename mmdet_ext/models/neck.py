"""A neck that gives a corner head its one map."""

from collections.abc import Sequence

import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn


@MODELS.register_module(force=True)
class FinestLevelFPN(BaseModule):
    """The finest level of a feature pyramid, without the layers that only the others need."""

    def __init__(self, in_channels: Sequence[int], out_channels: int) -> None:
        super().__init__(dict(type="Xavier", layer="Conv2d", distribution="uniform"))
        self.lateral_convs = nn.ModuleList(nn.Conv2d(n, out_channels, 1) for n in in_channels)
        self.out_conv = ConvModule(out_channels, out_channels, 3, padding=1, act_cfg=None)

    def forward(self, feats: Sequence[Tensor]) -> tuple[Tensor]:
        *finer, merged = (conv(x) for conv, x in zip(self.lateral_convs, feats, strict=True))
        for lateral in reversed(finer):
            merged = lateral + F.interpolate(merged, lateral.shape[2:])
        return (self.out_conv(merged),)
