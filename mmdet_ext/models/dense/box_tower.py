"""RetinaNet's box tower, computed only round the priors at which it is read.

It has no norm, so a prior's deltas depend on a few cells alone: 11 x 11 under five convolutions.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mmdet_ext.functional.batch import mask_to_inds
from mmdet_ext.functional.dense.maps import LazyOutput, locate_priors
from mmdet_ext.models.folding import FoldedConvModule
from mmdet_ext.models.overrides import is_plain_layer
from mmdet_ext.ops.cells import conv_neighbors, find_neighbors, flatten_cells, gather_cells
from mmdet_ext.ops.conv import FastConv2d, is_same_size_conv, runs_eagerly_on_cpu

MAX_SPARSE_SHARE = 0.15  # of a map's cells; above it, Winograd's convolution of all is cheaper
MIN_SPARSE_WORK = 1 << 25  # cells x channels², below which finding the cells costs what it saves


class LazyBoxTower(LazyOutput):
    def __init__(
        self,
        reg_convs: nn.ModuleList,
        retina_reg: nn.Conv2d,
        feats: Sequence[Tensor],
        num_base_priors: int,
    ) -> None:
        self.convs = [*(block.get_submodule("conv") for block in reg_convs), retina_reg]
        self.feats = feats
        self.num_base_priors = num_base_priors

    @staticmethod
    def covers(reg_convs: nn.ModuleList, retina_reg: nn.Conv2d, feats: Sequence[Tensor]) -> bool:
        """Whether the tower is plain 3x3 convolutions with ReLUs between, on a CPU.

        On a GPU, finding the cells would make the host wait at every layer of every level.
        """
        return (
            runs_eagerly_on_cpu(feats[0])
            and all(_is_conv_and_relu(block) for block in reg_convs)
            and _is_plain_conv(retina_reg)
        )

    def at(self, img_inds: Tensor, prior_inds: Tensor) -> Tensor:
        base_inds, cell_inds = locate_priors(prior_inds, self.num_base_priors)
        level_deltas = []
        positions = []
        first_cell = 0
        for feat in self.feats:
            num_cells = feat.shape[2] * feat.shape[3]
            inds = mask_to_inds((cell_inds >= first_cell) & (cell_inds < first_cell + num_cells))
            batch_cell_inds = img_inds[inds] * num_cells + cell_inds[inds] - first_cell
            first_cell += num_cells
            # One level runs in any case, so that every parameter gets a gradient.
            if len(inds) or feat is self.feats[-1]:
                cells, rows = batch_cell_inds.unique(return_inverse=True)
                deltas = _tower_at(self.convs, feat, cells).unflatten(1, (self.num_base_priors, -1))
                level_deltas.append(deltas[rows, base_inds[inds]])
                positions.append(inds)
        return torch.cat(level_deltas)[torch.cat(positions).argsort()]


def _tower_at(convs: Sequence[Any], feat: Tensor, cell_inds: Tensor) -> Tensor:
    """The output (N, channels) at some cells of convolutions with a ReLU between each two."""
    *earlier, last = convs
    num_cells = feat.numel() // feat.shape[1]
    is_small = num_cells * feat.shape[1] ** 2 < MIN_SPARSE_WORK
    if is_small or len(cell_inds) > MAX_SPARSE_SHARE * num_cells:
        for conv in earlier:
            feat = conv(feat).relu_()
        return gather_cells(last(feat), cell_inds)

    neighbors = find_neighbors(cell_inds, 3, feat.shape)
    if not earlier:
        return conv_neighbors(flatten_cells(feat), neighbors, last)
    needed, rows = neighbors.inds.unique(return_inverse=True)
    hidden = _tower_at(earlier, feat, needed).relu_()
    return conv_neighbors(hidden, neighbors._replace(inds=rows), last)


def _is_conv_and_relu(block: Any) -> bool:
    if type(block) is not FoldedConvModule or block.order != ("conv", "norm", "act"):
        return False
    layers = list(block.children())
    has_relu = len(layers) == 2 and type(layers[1]) is nn.ReLU and is_plain_layer(layers[1])
    return (
        block.with_activation and has_relu and is_plain_layer(block) and _is_plain_conv(block.conv)
    )


def _is_plain_conv(conv: nn.Module) -> bool:
    return type(conv) is FastConv2d and is_same_size_conv(conv, 3) and is_plain_layer(conv)
