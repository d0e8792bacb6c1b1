"""The layers that find one kind of keypoint on one level."""

from collections.abc import Mapping
from typing import Any

from mmcv.cnn import ConvModule
from mmengine.model import bias_init_with_prob
from torch import Tensor, nn

from mmdet_ext.functional.corner.keypoints import BR, CT, TL
from mmdet_ext.ops.branch import Branch
from mmdet_ext.ops.conv import FastConv2d
from mmdet_ext.ops.corner_pool import center_pool, corner_pool

# By stock's names without their prefix: "pool" for the head's tl_pool[level], and so on.
Layers = Mapping[str, Any]

HEATMAP_PRIOR = 0.1
POOL_DIRECTIONS = {TL: ("top", "left"), BR: ("bottom", "right"), CT: ("column", "row")}


class KeypointPool(nn.Module):
    """mmdet's ``BiCornerPool``: a vertical and a horizontal maximum, beside a shortcut."""

    def __init__(
        self, channels: int, pool_channels: int, kind: str, norm_cfg: Mapping[str, Any] | None
    ) -> None:
        super().__init__()
        self.kind = kind

        def conv(inputs: int, outputs: int, kernel_size: int, relu: bool = False) -> ConvModule:
            return ConvModule(
                inputs,
                outputs,
                kernel_size,
                padding=kernel_size // 2,
                conv_cfg=dict(type=FastConv2d),
                norm_cfg=norm_cfg,
                act_cfg=dict(type="ReLU") if relu else None,
            )

        # The ReLU of these two is inside the pooling.
        self.direction1_conv = conv(channels, pool_channels, 3)
        self.direction2_conv = conv(channels, pool_channels, 3)
        self.aftpool_conv = conv(pool_channels, channels, 3)
        self.conv1 = conv(channels, channels, 1)
        self.conv2 = conv(channels, channels, 3, relu=True)

    def forward(self, feat: Tensor) -> Tensor:
        merged = self.aftpool_conv(self._pool_both_ways(feat))
        return self.conv2(merged.add_(self.conv1(feat)).relu_())

    def _pool_both_ways(self, feat: Tensor) -> Tensor:
        pool = center_pool if self.kind == CT else corner_pool
        direction1, direction2 = POOL_DIRECTIONS[self.kind]
        vertical = pool(self.direction1_conv(feat), direction1)
        horizontal = pool(self.direction2_conv(feat), direction2)
        return vertical + horizontal


def keypoint_branch(in_channels: int, feat_channels: int, out_channels: int) -> Branch:
    """A branch that starts as stock's offset branch does."""
    branch = Branch(in_channels, feat_channels, out_channels)
    nn.init.kaiming_normal_(branch.conv3x3.weight, mode="fan_out", nonlinearity="relu")
    nn.init.zeros_(branch.get_parameter("0.conv.bias"))
    return branch


def heatmap_branch(in_channels: int, feat_channels: int, num_classes: int) -> Branch:
    """A branch whose scores start near ``HEATMAP_PRIOR``."""
    branch = keypoint_branch(in_channels, feat_channels, num_classes)
    nn.init.constant_(branch.get_parameter("1.conv.bias"), bias_init_with_prob(HEATMAP_PRIOR))
    return branch
