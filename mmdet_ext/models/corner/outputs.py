"""What the head predicts for one kind of keypoint on one level.

A heatmap is needed everywhere. The rest is needed only at the cells of keypoints: the true ones in
training, and the heatmap's peaks in prediction. So the losses and the decoding ask for it with
``at(cell_inds)``. ``SparseOutputs`` computes it then, and ``DenseOutputs`` reads stock's maps.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mmdet_ext.functional.corner.keypoints import BR, CT, TL
from mmdet_ext.models.corner.adaption import Adaption
from mmdet_ext.models.corner.layers import Layers
from mmdet_ext.ops.cells import all_cell_inds, find_neighbors, gather_cells, unflatten_cells

MIDDLE_TAP = 4  # of a 3x3 kernel


class CellPreds(NamedTuple):
    """What is predicted at N cells. None where the head has no such branch."""

    offsets: Tensor  # (N, 2)
    guiding_shifts: Tensor | None = None  # (N, 2)
    grouping_preds: Tensor | None = None  # (N, D) centripetal shifts, or embeddings


class DenseOutputs(NamedTuple):
    """Whole maps (B, channels, H, W), as ``forward`` gives them."""

    heat_logits: Tensor
    offsets: Tensor
    guiding_shifts: Tensor | None = None
    grouping_preds: Tensor | None = None

    def at(self, cell_inds: Tensor) -> CellPreds:
        def gather(feat: Tensor | None) -> Tensor | None:
            return None if feat is None else gather_cells(feat, cell_inds)

        return CellPreds(
            offsets=gather_cells(self.offsets, cell_inds),
            guiding_shifts=gather(self.guiding_shifts),
            grouping_preds=gather(self.grouping_preds),
        )


class SparseOutputs:
    """Pools a map and predicts its heatmap. The other branches run only where they are asked."""

    def __init__(
        self, feat: Tensor, kind: str, layers: Layers, adaption: Adaption, grouping_branch: str
    ) -> None:
        self.feat = feat
        self.kind = kind
        self.layers = layers
        self.adaption = adaption
        self.grouping_branch = grouping_branch
        self.pooled: Tensor = layers["pool"](feat)
        self.heat_logits: Tensor = layers["heat"](self.pooled)

    def at(self, cell_inds: Tensor) -> CellPreds:
        offsets = self.layers["off"].at(self.pooled, cell_inds)
        if self.kind == CT:
            return CellPreds(offsets)

        # The grouping's branch reads 3x3 adapted cells.
        neighbors = find_neighbors(cell_inds, 3, self.pooled.shape)
        adapted_cell_inds, adapted_rows = _cells_to_adapt(neighbors.inds, self.pooled)
        adapted = self.adaption.adapt(self.layers, self.pooled, adapted_cell_inds, self.kind)

        branch = self.layers[self.grouping_branch]
        grouping_preds = branch.at_neighbors(adapted.feats, neighbors._replace(inds=adapted_rows))
        guiding_shifts = adapted.guiding_shifts
        if guiding_shifts is not None:
            guiding_shifts = guiding_shifts.index_select(0, adapted_rows[:, MIDDLE_TAP])
        return CellPreds(offsets, guiding_shifts, grouping_preds)

    def to_dense(self) -> DenseOutputs:
        """Everything at every cell, in the default memory layout."""
        preds = self.at(all_cell_inds(self.pooled))

        def to_map(values: Tensor) -> Tensor:
            return unflatten_cells(values, self.pooled.shape).contiguous()

        return DenseOutputs(
            heat_logits=self.heat_logits.contiguous(),
            offsets=to_map(preds.offsets),
            guiding_shifts=None if preds.guiding_shifts is None else to_map(preds.guiding_shifts),
            grouping_preds=None if preds.grouping_preds is None else to_map(preds.grouping_preds),
        )


def _cells_to_adapt(neighbor_inds: Tensor, feat: Tensor) -> tuple[Tensor, Tensor]:
    """A list of cells that holds the neighbors (N, T), and each neighbor's row (N, T) in it.

    It is never longer than the map, however many corners there are. Leaving out repeated cells
    gives it a length that a GPU must be waited for, and that a traced graph cannot have.
    """
    if not torch.onnx.is_in_onnx_export():
        if feat.is_cpu:
            return neighbor_inds.unique(return_inverse=True)
        if neighbor_inds.numel() > feat[:, 0].numel():
            return all_cell_inds(feat), neighbor_inds
    rows = torch.arange(neighbor_inds.numel(), device=feat.device)
    return neighbor_inds.flatten(), rows.view_as(neighbor_inds)


KeypointOutputs = SparseOutputs | DenseOutputs
LevelOutputs = Mapping[str, KeypointOutputs]  # by the kind of keypoint


def to_stock_order(outputs: Mapping[str, DenseOutputs]) -> list[Tensor | None]:
    """One level's eight maps as stock's ``forward_single`` lists them, then any for centers."""
    tl = outputs[TL]
    br = outputs[BR]
    maps = [
        tl.heat_logits,
        br.heat_logits,
        tl.offsets,
        br.offsets,
        tl.guiding_shifts,
        br.guiding_shifts,
        tl.grouping_preds,
        br.grouping_preds,
    ]
    if CT in outputs:
        maps += [outputs[CT].heat_logits, outputs[CT].offsets]
    return maps


def from_stock_order(outs: Sequence[Sequence[Tensor]]) -> list[LevelOutputs]:
    """Each level's outputs, from what ``forward`` returns: for each map, a list over the levels."""
    levels: list[LevelOutputs] = []
    for maps in zip(*outs, strict=True):
        tl_heat, br_heat, tl_off, br_off, tl_guiding, br_guiding, tl_shift, br_shift = maps[:8]
        outputs = {
            TL: DenseOutputs(tl_heat, tl_off, tl_guiding, tl_shift),
            BR: DenseOutputs(br_heat, br_off, br_guiding, br_shift),
        }
        if len(maps) > 8:
            ct_heat, ct_off = maps[8:]
            outputs[CT] = DenseOutputs(ct_heat, ct_off)
        levels.append(outputs)
    return levels
