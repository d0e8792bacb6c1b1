"""CentripetalNet's cross-star deformable convolution (Dong et al., 2020)."""

from typing import NamedTuple

from torch import Tensor, nn

from mmdet_ext.ops.cells import Branch, Conv, all_cells, as_maps, convolve_patches
from mmdet_ext.ops.deform import DeformKernel


class CrossStar(NamedTuple):
    features: Tensor  # the adapted features
    guiding_shift: Tensor  # x and y from the corner's cell towards the centre, in cells
    field: Tensor  # (dy, dx) of each tap


def cross_star_layers(
    in_channels: int, out_channels: int, hidden_channels: int, kernel: int
) -> dict[str, nn.Module]:
    """The op's layers, under mmdet's names and in its order."""
    feat_adaption = DeformKernel(in_channels, out_channels, kernel)
    dcn_offset = Conv(2, 2 * kernel * kernel, 1, bias=False)
    nn.init.normal_(dcn_offset.conv.weight, std=0.1)
    guiding_shift = Branch(in_channels, hidden_channels, 2)
    return dict(feat_adaption=feat_adaption, dcn_offset=dcn_offset, guiding_shift=guiding_shift)


def cross_star(
    pooled: Tensor,
    cells: Tensor,
    guiding_shift: Branch,
    dcn_offset: Conv,
    feat_adaption: DeformKernel,
) -> CrossStar:
    """The op at the cells. The guiding shift is detached on its way into the field."""
    shift = guiding_shift.at(pooled, cells)
    field = convolve_patches(shift.detach(), dcn_offset.conv.weight)
    return CrossStar(feat_adaption(pooled, field, cells), shift, field)


class CrossStarDeformConv(nn.Module):
    """Predicts a guiding shift from a corner-pooled map, and convolves along it.

    The guiding shift learns only from a loss of its own, which the caller must give it.

    Args:
        in_channels: Of the pooled map.
        out_channels: Of the adapted features; by default ``in_channels``.
        hidden_channels: Inside the guiding shift's branch; by default ``in_channels``.
        kernel_size: Of the deformable convolution; odd.
    """

    guiding_shift: Branch
    dcn_offset: Conv
    feat_adaption: DeformKernel

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None = None,
        hidden_channels: int | None = None,
        kernel_size: int = 3,
    ) -> None:
        super().__init__()
        self.in_channels = in_channels
        widths = (out_channels or in_channels, hidden_channels or in_channels)
        for name, layer in cross_star_layers(in_channels, *widths, kernel_size).items():
            self.add_module(name, layer)

    def forward(self, pooled: Tensor, cells: Tensor | None = None) -> CrossStar:
        """Maps (B, ., H, W); or rows (N, .), given cells (N, 3) as image, y, x."""
        if pooled.ndim != 4 or pooled.shape[1] != self.in_channels:
            raise ValueError(
                f"pooled must have shape (B, {self.in_channels}, H, W), "
                f"but has {tuple(pooled.shape)}."
            )
        flat = all_cells(pooled) if cells is None else _flatten(cells, pooled)
        rows = cross_star(pooled, flat, self.guiding_shift, self.dcn_offset, self.feat_adaption)
        return CrossStar(*(as_maps(part, pooled) for part in rows)) if cells is None else rows


def _flatten(cells: Tensor, maps: Tensor) -> Tensor:
    batch, _, height, width = maps.shape
    if cells.shape[1:] != (3,) or cells.is_floating_point():
        raise ValueError(
            "cells must be integers of shape (N, 3), as image, y, x, "
            f"but are {cells.dtype} of shape {tuple(cells.shape)}."
        )
    outside = ((cells < 0) | (cells >= cells.new_tensor([batch, height, width]))).any(1)
    if outside.any():
        raise ValueError(
            f"Cell {cells[outside][0].tolist()} is outside {batch} maps of {height} x {width}."
        )
    image, y, x = cells.long().unbind(1)
    return (image * height + y) * width + x
