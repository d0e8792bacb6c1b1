"""Deformable convolution (v1, stride 1) at chosen cells."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmdet_ext.ops.cells import as_rows, convolve_patches, locate, taps

CELLS_AT_ONCE = 4096


def tap_shifts(field: Tensor) -> tuple[Tensor, Tensor]:
    """The x and y (N, T) at which each tap samples, from its cell.

    The field (N, 2 * T) holds each tap's offset as (dy, dx), as in mmcv and torchvision.
    """
    dx, dy = taps(math.isqrt(field.shape[1] // 2), field.device)
    field = field.to(torch.promote_types(field.dtype, torch.float32))
    return field[:, 1::2] + dx, field[:, 0::2] + dy


def _sample(rows: Tensor, shape: torch.Size, cells: Tensor, field: Tensor) -> Tensor:
    """Bilinear samples (N * T, C), with zeros round the map."""
    height, width = shape[-2:]
    axes = []
    for shift, start, size in zip(
        tap_shifts(field), locate(cells[:, None], shape), (width, height), strict=True
    ):
        whole = shift.detach().floor()
        part, move = shift - whole, torch.stack([whole, whole + 1]).long()  # (2, N, T)
        on_map = (move >= -start) & (move < size - start)
        # At exactly -1 a sample is 0, and mmcv gives it no gradient either.
        axes.append((move * on_map, torch.stack([1 - part, part * (shift + start > -1)]) * on_map))
    (dx, across), (dy, down) = axes
    index = ((cells[:, None] + dy * width)[:, None] + dx).view(4, -1).T.contiguous()
    share = (down[:, None] * across).view(4, -1).T.contiguous().to(rows.dtype)
    if torch.onnx.is_in_onnx_export():  # which makes a loop of embedding_bag
        return (share[:, None] @ rows[index])[:, 0]
    return F.embedding_bag(index, rows, per_sample_weights=share, mode="sum")


def deform_conv_at(maps: Tensor, field: Tensor, weight: Tensor, cells: Tensor) -> Tensor:
    """The convolution at cells (N,) whose taps are moved by the field (N, 2 * T)."""
    rows = as_rows(maps).to(torch.promote_types(maps.dtype, torch.float32)).contiguous()
    # A backward pass keeps all samples anyway, and would visit the whole map for each part.
    count = max(len(cells), 1)
    size = count if torch.is_grad_enabled() else CELLS_AT_ONCE
    parts = ((cells[i : i + size], field[i : i + size]) for i in range(0, count, size))
    samples = (_sample(rows, maps.shape, *part).to(maps.dtype) for part in parts)
    return torch.cat([convolve_patches(patches, weight) for patches in samples])


class DeformKernel(nn.Module):
    """The weight of a deformable convolution without bias."""

    def __init__(self, in_channels: int, out_channels: int, kernel: int) -> None:
        super().__init__()
        if kernel < 1 or kernel % 2 == 0:
            raise ValueError(f"The deformable kernel must be odd, such as 3, but is {kernel}.")
        shape = (out_channels, in_channels, kernel, kernel)
        self.weight = nn.Parameter(torch.empty(shape).normal_(std=0.01))

    def forward(self, maps: Tensor, field: Tensor, cells: Tensor) -> Tensor:
        return deform_conv_at(maps, field, self.weight, cells)
