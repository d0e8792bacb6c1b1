"""Reading maps and convolutions at chosen cells."""

from collections import OrderedDict
from collections.abc import Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmdet_ext.ops.conv import SameSizeConv


def as_rows(maps: Tensor) -> Tensor:
    """One row for each cell, (B * H * W, C). A view, if the maps are channels-last."""
    return maps.permute(0, 2, 3, 1).reshape(-1, maps.shape[1])


def as_maps(rows: Tensor, like: Tensor) -> Tensor:
    batch, _, height, width = like.shape
    return rows.view(batch, height, width, rows.shape[1]).permute(0, 3, 1, 2)


def all_cells(maps: Tensor) -> Tensor:
    return torch.arange(maps.shape[0] * maps.shape[2] * maps.shape[3], device=maps.device)


def read_at(maps: Tensor, cells: Tensor) -> Tensor:
    return as_rows(maps).index_select(0, cells)


def locate(cells: Tensor, shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The column and the row of each cell."""
    height, width = shape[-2:]
    return cells % width, cells // width % height


@cache
@torch.inference_mode(False)
def taps(kernel: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The x and y (T,) of a kernel's taps from its middle, in the order of its weights."""
    order = torch.arange(kernel * kernel, device=device)
    return order % kernel - kernel // 2, order // kernel - kernel // 2


def step(cells: Tensor, dx: Tensor, dy: Tensor, shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The cells that lie (dx, dy) away, and which are on the map. The others stay in place."""
    height, width = shape[-2:]
    x, y = locate(cells, shape)
    x, y = x + dx, y + dy
    on_map = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    return cells + (dy * width + dx) * on_map, on_map


def neighbourhood(cells: Tensor, kernel: int, shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The cells (N, T) under a kernel, and which of them are on the map."""
    return step(cells[:, None], *taps(kernel, cells.device), shape)


def convolve_patches(patches: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Apply a convolution's weight to patches (N * T, C)."""
    count, channels = len(patches) // weight[0, 0].numel(), weight.shape[1]
    if weight.is_contiguous() and count < len(weight):  # reorder whichever of the two is smaller
        patches = patches.view(count, weight[0, 0].numel(), channels).transpose(1, 2)
        return F.linear(patches.flatten(1), weight.flatten(1), bias)
    matrix = weight.permute(0, 2, 3, 1).flatten(1)
    return F.linear(patches.view(-1, matrix.shape[1]), matrix, bias)


def convolve_rows(rows: Tensor, index: Tensor, on_map: Tensor, conv: nn.Conv2d) -> Tensor:
    """A convolution over ``rows[index]`` (N, T, C), with zeros for what is off the map."""
    patches = rows.index_select(0, index.view(-1)).mul_(on_map.view(-1, 1))
    return convolve_patches(patches, conv.weight, conv.bias)


def conv_at(maps: Tensor, conv: nn.Conv2d, cells: Tensor) -> Tensor:
    """What a convolution that keeps the map's size gives at the cells."""
    if 2 * len(cells) * maps.shape[1] > maps.numel():  # then patches cost more than they save
        return read_at(conv(maps), cells)
    index, on_map = neighbourhood(cells, conv.kernel_size[0], maps.shape)
    return convolve_rows(as_rows(maps), index, on_map, conv)


class Conv(nn.Sequential):
    """A convolution that keeps the map's size, under the name that mmcv's ConvModule gives it."""

    conv: nn.Conv2d

    def __init__(self, in_channels: int, out_channels: int, kernel: int, bias: bool = True) -> None:
        conv = SameSizeConv(in_channels, out_channels, kernel, padding=kernel // 2, bias=bias)
        super().__init__(OrderedDict(conv=conv))


class Branch(nn.Module):
    """3x3 convolution, ReLU, 1x1 convolution: on whole maps, or at chosen cells."""

    def __init__(self, in_channels: int, hidden_channels: int, out_channels: int) -> None:
        super().__init__()
        self.add_module("0", Conv(in_channels, hidden_channels, 3))
        self.add_module("1", Conv(hidden_channels, out_channels, 1))

    @property
    def first(self) -> nn.Conv2d:
        return self.get_submodule("0.conv")  # type: ignore[return-value]

    @property
    def last(self) -> nn.Conv2d:
        return self.get_submodule("1.conv")  # type: ignore[return-value]

    def forward(self, maps: Tensor) -> Tensor:
        return self.last(self.first(maps).relu_())

    def at(self, maps: Tensor, cells: Tensor) -> Tensor:
        return self._finish(conv_at(maps, self.first, cells))

    def on_rows(self, rows: Tensor, index: Tensor, on_map: Tensor) -> Tensor:
        """The branch on a map of which only the ``rows`` are known; see ``convolve_rows``."""
        return self._finish(convolve_rows(rows, index, on_map, self.first))

    def _finish(self, hidden: Tensor) -> Tensor:
        return convolve_patches(hidden.relu_(), self.last.weight, self.last.bias)
