"""Deformable convolution (v1, stride 1) at chosen cells.

An offset field (N, 2 * T) holds each tap's offset as (dy, dx), as in mmcv and torchvision.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmdet_ext.ops.cells import (
    all_cell_inds,
    cell_xy,
    conv_patches,
    flatten_cells,
    kernel_taps,
    unflatten_cells,
)

CELLS_AT_ONCE = 4096  # without gradients


def sampling_shifts(offset_field: Tensor) -> tuple[Tensor, Tensor]:
    """The x and y (N, T) at which each tap samples, from its cell."""
    kernel_size = math.isqrt(offset_field.shape[1] // 2)
    tap_x, tap_y = kernel_taps(kernel_size, offset_field.device)
    offset_field = offset_field.to(torch.promote_types(offset_field.dtype, torch.float32))
    return offset_field[:, 1::2] + tap_x, offset_field[:, 0::2] + tap_y


def _linear_interpolation(origin: Tensor, shift: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Along one axis, the steps (2, N, T) to the cells round ``origin + shift``, and their weights.

    A cell off the map gets the step 0 and the weight 0.
    """
    floor = shift.detach().floor()
    fraction = shift - floor
    steps = torch.stack([floor, floor + 1]).long()
    on_map = (steps >= -origin) & (steps < size - origin)
    # At exactly -1 a sample is 0, and mmcv gives it no gradient either.
    is_past_edge = origin + shift > -1
    weights = torch.stack([1 - fraction, fraction * is_past_edge])
    return steps * on_map, weights * on_map


def _bilinear_samples(
    cell_feats: Tensor, feat_shape: torch.Size, cell_inds: Tensor, offset_field: Tensor
) -> Tensor:
    """What each tap samples (N * T, C), with zeros round the map."""
    height, width = feat_shape[-2:]
    cell_x, cell_y = cell_xy(cell_inds[:, None], feat_shape)
    shift_x, shift_y = sampling_shifts(offset_field)
    dx, weights_x = _linear_interpolation(cell_x, shift_x, width)
    dy, weights_y = _linear_interpolation(cell_y, shift_y, height)

    inds = (cell_inds[:, None] + dy * width)[:, None] + dx  # (2, 2, N, T)
    weights = weights_y[:, None] * weights_x
    inds = inds.view(4, -1).T.contiguous()  # (N * T, 4)
    weights = weights.view(4, -1).T.contiguous().to(cell_feats.dtype)
    if torch.onnx.is_in_onnx_export():  # which would make a loop of embedding_bag
        return (weights[:, None] @ cell_feats[inds])[:, 0]
    return F.embedding_bag(inds, cell_feats, per_sample_weights=weights, mode="sum")


def deform_conv_at(feat: Tensor, offset_field: Tensor, weight: Tensor, cell_inds: Tensor) -> Tensor:
    """The convolution (N, out_channels) at the cells, with taps moved by the offset field."""
    dtype = torch.promote_types(feat.dtype, torch.float32)
    cell_feats = flatten_cells(feat).to(dtype).contiguous()
    num_cells = max(len(cell_inds), 1)  # no cells still make one, empty, chunk
    # A backward pass keeps all samples anyway, and would visit the whole map for each chunk.
    chunk_size = num_cells if torch.is_grad_enabled() else CELLS_AT_ONCE
    outputs = []
    for start in range(0, num_cells, chunk_size):
        chunk = slice(start, start + chunk_size)
        patches = _bilinear_samples(cell_feats, feat.shape, cell_inds[chunk], offset_field[chunk])
        outputs.append(conv_patches(patches.to(feat.dtype), weight))
    return torch.cat(outputs)


class DeformConv(nn.Module):
    """mmcv's ``DeformConv2d`` that keeps the map's size. Call it on a whole map, or use ``at``."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__()
        if kernel_size < 1 or kernel_size % 2 == 0:
            raise ValueError(f"The deformable kernel must be odd, such as 3, but is {kernel_size}.")
        weight = torch.empty(out_channels, in_channels, kernel_size, kernel_size)
        self.weight = nn.Parameter(weight.normal_(std=0.01))

    def forward(self, feat: Tensor, offset: Tensor) -> Tensor:
        """The convolution of a whole map, for offsets (B, 2 * T, H, W)."""
        outputs = self.at(feat, flatten_cells(offset), all_cell_inds(feat))
        return unflatten_cells(outputs, feat.shape).contiguous()

    def at(self, feat: Tensor, offset_field: Tensor, cell_inds: Tensor) -> Tensor:
        return deform_conv_at(feat, offset_field, self.weight, cell_inds)
