"""The small prediction branches of a corner head, with the parameter names of mmdet's."""

from torch import Tensor, nn

from mmdet_ext.ops.cells import Neighbors, conv_at, conv_neighbors, conv_patches
from mmdet_ext.ops.conv import FastConv2d


class ConvBlock(nn.Sequential):
    """mmcv's ``ConvModule`` without a norm: a convolution that keeps the size, and maybe a ReLU."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        bias: bool = True,
        relu: bool = False,
    ) -> None:
        super().__init__()
        self.conv = FastConv2d(
            in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=bias
        )
        if relu:
            self.activate = nn.ReLU(inplace=True)


class Branch(nn.Sequential):
    """3x3 convolution, ReLU, 1x1 convolution. Call it on a whole map, or use ``at``."""

    def __init__(self, in_channels: int, feat_channels: int, out_channels: int) -> None:
        super().__init__(
            ConvBlock(in_channels, feat_channels, 3, relu=True),
            ConvBlock(feat_channels, out_channels, 1),
        )

    @property
    def conv3x3(self) -> nn.Conv2d:
        return self.get_submodule("0.conv")  # type: ignore[return-value]

    @property
    def conv1x1(self) -> nn.Conv2d:
        return self.get_submodule("1.conv")  # type: ignore[return-value]

    def at(self, feat: Tensor, cell_inds: Tensor) -> Tensor:
        """The branch's output (N, out_channels) at the cells."""
        return self._relu_and_conv1x1(conv_at(feat, self.conv3x3, cell_inds))

    def at_neighbors(self, cell_feats: Tensor, neighbors: Neighbors) -> Tensor:
        """The same, for a map that is known only at the cells' 3x3 neighbors."""
        return self._relu_and_conv1x1(conv_neighbors(cell_feats, neighbors, self.conv3x3))

    def _relu_and_conv1x1(self, hidden: Tensor) -> Tensor:
        conv = self.conv1x1
        return conv_patches(hidden.relu_(), conv.weight, conv.bias)
