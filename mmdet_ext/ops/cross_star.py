"""CentripetalNet's cross-star deformable convolution (Dong et al., 2020)."""

from typing import NamedTuple

from torch import Tensor, nn

from mmdet_ext.ops.branch import Branch, ConvBlock
from mmdet_ext.ops.cells import all_cell_inds, conv_patches, unflatten_cells
from mmdet_ext.ops.deform import DeformConv


class CrossStar(NamedTuple):
    features: Tensor  # the adapted features
    guiding_shift: Tensor  # x and y from the corner's cell toward the center, in cells
    field: Tensor  # the deformable convolution's offsets: (dy, dx) of each tap


def cross_star_layers(
    in_channels: int, out_channels: int, hidden_channels: int, kernel_size: int
) -> dict[str, nn.Module]:
    """The op's layers, under mmdet's names and in its order."""
    feat_adaption = DeformConv(in_channels, out_channels, kernel_size)
    dcn_offset = ConvBlock(2, 2 * kernel_size**2, 1, bias=False)
    nn.init.normal_(dcn_offset.conv.weight, std=0.1)
    guiding_shift = Branch(in_channels, hidden_channels, 2)
    return dict(feat_adaption=feat_adaption, dcn_offset=dcn_offset, guiding_shift=guiding_shift)


def cross_star(
    pooled: Tensor,
    cell_inds: Tensor,
    guiding_shift: Branch,
    dcn_offset: ConvBlock,
    feat_adaption: DeformConv,
) -> CrossStar:
    """The cross-star convolution at chosen cells.

    Args:
        pooled: (B, C, H, W), the corner-pooled map.
        cell_inds: (N,).
        guiding_shift: Predicts the guiding shift from the pooled map.
        dcn_offset: Turns the detached guiding shift into the offsets of the taps.
        feat_adaption: The deformable convolution over the pooled map.

    Returns:
        The features (N, out_channels), the guiding shift (N, 2) and the offsets (N, 2 * T).
    """
    shift = guiding_shift.at(pooled, cell_inds)
    offset_field = conv_patches(shift.detach(), dcn_offset.conv.weight, dcn_offset.conv.bias)
    features = feat_adaption.at(pooled, offset_field, cell_inds)
    return CrossStar(features, shift, offset_field)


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
    dcn_offset: ConvBlock
    feat_adaption: DeformConv

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None = None,
        hidden_channels: int | None = None,
        kernel_size: int = 3,
    ) -> None:
        super().__init__()
        self.in_channels = in_channels
        layers = cross_star_layers(
            in_channels, out_channels or in_channels, hidden_channels or in_channels, kernel_size
        )
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, pooled: Tensor, cells: Tensor | None = None) -> CrossStar:
        """Convolve a whole map, or chosen cells of it.

        Args:
            pooled: (B, in_channels, H, W).
            cells: (N, 3) integers, as image, y, x. By default, all cells.

        Returns:
            The adapted features, the guiding shift and the taps' offsets, which have
            ``out_channels``, 2 and ``2 * kernel_size ** 2`` channels. Each is (B, channels, H, W),
            or (N, channels) if ``cells`` is given.
        """
        if pooled.ndim != 4 or pooled.shape[1] != self.in_channels:
            raise ValueError(
                f"pooled must have shape (B, {self.in_channels}, H, W), "
                f"but has {tuple(pooled.shape)}."
            )
        cell_inds = all_cell_inds(pooled) if cells is None else _to_cell_inds(cells, pooled)
        outputs = cross_star(
            pooled, cell_inds, self.guiding_shift, self.dcn_offset, self.feat_adaption
        )
        if cells is not None:
            return outputs
        return CrossStar._make(unflatten_cells(output, pooled.shape) for output in outputs)


def _to_cell_inds(cells: Tensor, feat: Tensor) -> Tensor:
    batch_size, _, height, width = feat.shape
    if cells.shape[1:] != (3,) or cells.is_floating_point():
        raise ValueError(
            "cells must be integers of shape (N, 3), as image, y, x, "
            f"but are {cells.dtype} of shape {tuple(cells.shape)}."
        )
    limits = cells.new_tensor([batch_size, height, width])
    is_outside = ((cells < 0) | (cells >= limits)).any(1)
    if is_outside.any():
        raise ValueError(
            f"Cell {cells[is_outside][0].tolist()} is outside "
            f"{batch_size} maps of {height} x {width}."
        )
    img_inds, y, x = cells.long().unbind(1)
    return (img_inds * height + y) * width + x
