"""Reading feature maps, and running convolutions, at chosen cells alone."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MAX_SPARSE_SHARE = 0.5  # of a map's cells; above it, convolving the whole map is cheaper


class Neighbors(NamedTuple):
    """The cells under a kernel that is centered on each of N cells."""

    inds: Tensor  # (N, T); a tap that is off the map repeats the cell in the middle
    on_map: Tensor  # (N, T)


def flatten_cells(feat: Tensor) -> Tensor:
    """(B, C, H, W) to (B * H * W, C). A view, if the map is channels-last."""
    return feat.permute(0, 2, 3, 1).reshape(-1, feat.shape[1])


def unflatten_cells(cell_feats: Tensor, feat_shape: Sequence[int]) -> Tensor:
    """(B * H * W, C) to a channels-last map with the B, H and W of ``feat_shape``."""
    batch_size, _, height, width = feat_shape
    return cell_feats.view(batch_size, height, width, cell_feats.shape[1]).permute(0, 3, 1, 2)


def all_cell_inds(feat: Tensor) -> Tensor:
    batch_size, _, height, width = feat.shape
    return torch.arange(batch_size * height * width, device=feat.device)


def gather_cells(feat: Tensor, cell_inds: Tensor) -> Tensor:
    """The map's values (N, C) at the cells."""
    return flatten_cells(feat).index_select(0, cell_inds)


def cell_xy(cell_inds: Tensor, feat_shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The column and the row of each cell."""
    height, width = feat_shape[-2:]
    return cell_inds % width, cell_inds // width % height


@cache
@torch.inference_mode(False)  # a cached inference tensor could not be used in training later
def kernel_taps(kernel_size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The x and y (T,) of a kernel's taps from its middle, in the order of its weights."""
    tap_inds = torch.arange(kernel_size * kernel_size, device=device)
    radius = kernel_size // 2
    return tap_inds % kernel_size - radius, tap_inds // kernel_size - radius


def find_neighbors(cell_inds: Tensor, kernel_size: int, feat_shape: Sequence[int]) -> Neighbors:
    height, width = feat_shape[-2:]
    cell_x, cell_y = cell_xy(cell_inds[:, None], feat_shape)
    dx, dy = kernel_taps(kernel_size, cell_inds.device)
    x = cell_x + dx
    y = cell_y + dy
    on_map = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    steps = torch.where(on_map, dy * width + dx, 0)
    return Neighbors(cell_inds[:, None] + steps, on_map)


def conv_patches(patches: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Apply a convolution's weight to N patches, given tap after tap as (N * T, C)."""
    out_channels, in_channels, kernel_h, kernel_w = weight.shape
    num_taps = kernel_h * kernel_w
    num_patches = len(patches) // num_taps
    # The patches are ordered (T, C) and the weight (C, T). Reorder the smaller of the two.
    if weight.is_contiguous() and num_patches < out_channels:
        patches = patches.view(num_patches, num_taps, in_channels).transpose(1, 2)
        return F.linear(patches.flatten(1), weight.flatten(1), bias)
    matrix = weight.permute(0, 2, 3, 1).flatten(1)
    return F.linear(patches.view(-1, matrix.shape[1]), matrix, bias)


def conv_neighbors(cell_feats: Tensor, neighbors: Neighbors, conv: nn.Conv2d) -> Tensor:
    """A zero-padded convolution over ``cell_feats[neighbors.inds]``."""
    patches = cell_feats.index_select(0, neighbors.inds.view(-1))
    patches.mul_(neighbors.on_map.view(-1, 1))
    return conv_patches(patches, conv.weight, conv.bias)


def conv_at(feat: Tensor, conv: nn.Conv2d, cell_inds: Tensor) -> Tensor:
    """``conv(feat)`` at the cells, for a convolution that keeps the map's size."""
    num_cells = feat.numel() // feat.shape[1]
    if len(cell_inds) > MAX_SPARSE_SHARE * num_cells:
        return gather_cells(conv(feat), cell_inds)
    neighbors = find_neighbors(cell_inds, conv.kernel_size[0], feat.shape)
    return conv_neighbors(flatten_cells(feat), neighbors, conv)
