"""The priors of a head that knows its grids, and finding them by place."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from mmdet_ext.functional.assign.priors import SAME_PLACE, Grid, Priors, level_starts
from mmdet_ext.functional.batch import ragged_arange
from mmdet_ext.functional.boxes import PAIRS_AT_ONCE, box_centers, centers_of_bboxes
from mmdet_ext.functional.devices import take

CELLS_IN_A_PART = PAIRS_AT_ONCE // 8  # a rule keeps about eight numbers for each


class PyramidShape:
    """How many levels and priors there are, which is all that the losses need of a pyramid."""

    def __init__(
        self, featmap_sizes: Sequence[Sequence[int]], num_base_priors: int, device: torch.device
    ) -> None:
        self.device = device
        self.featmap_sizes = featmap_sizes
        self.num_base_priors = num_base_priors
        self.num_levels = len(featmap_sizes)
        self.num_level_cells = [height * width for height, width in featmap_sizes]
        self.num_level_priors = tuple(cells * num_base_priors for cells in self.num_level_cells)
        self.num_priors = sum(self.num_level_priors)

    def cell_level_onehot(self) -> Tensor:
        """(L, the cells of all levels): 1 where a cell is on the level, else 0."""
        levels = torch.eye(self.num_levels, device=self.device)[..., None]
        lengths = self.num_level_cells
        return torch.cat([levels[i].expand(-1, length) for i, length in enumerate(lengths)], 1)


class Pyramid(PyramidShape):
    """The priors of one size of input. Its tables are (L, 2), for x and y.

    Args:
        bboxes: (P, 4) the priors as boxes, in mmdet's order.
        base_anchors: (L, A, 4) those of each level's first cell, on the CPU.
        strides: (x, y) of each level.
        featmap_sizes: (height, width) of each level.
    """

    def __init__(
        self,
        bboxes: Tensor,
        base_anchors: Tensor,
        strides: Sequence[tuple[int, int]],
        featmap_sizes: Sequence[Sequence[int]],
    ) -> None:
        super().__init__(featmap_sizes, base_anchors.shape[1], bboxes.device)
        origins = box_centers(base_anchors[:, 0].T).T.tolist()
        self.grids = tuple(
            Grid((width, height), (x, y), stride, self.num_base_priors)
            for (height, width), (x, y), stride in zip(featmap_sizes, origins, strides, strict=True)
        )
        counts = self.num_level_priors
        self.priors = Priors(bboxes, centers_of_bboxes(bboxes), counts, self.grids)

        self.base_anchors = base_anchors.to(bboxes.device)
        self.level_starts = torch.tensor(level_starts(counts), device=bboxes.device)
        self.sizes = self.level_starts.new_tensor([grid.size for grid in self.grids])
        self.origins = bboxes.new_tensor(origins)
        self.strides = bboxes.new_tensor(strides)
        self._cell_level_onehot = super().cell_level_onehot()

    def cell_level_onehot(self) -> Tensor:
        return self._cell_level_onehot

    @cached_property
    @torch.inference_mode(False)
    def cell_corners(self) -> Tensor:
        """(2, the cells of all levels): the x and y at which each cell begins in the input."""
        corners = []
        for (height, width), stride in zip(self.featmap_sizes, self.strides, strict=True):
            cell_inds = torch.arange(height * width, device=stride.device)
            corners.append(torch.stack([cell_inds % width, cell_inds // width]) * stride[:, None])
        return torch.cat(corners, 1)

    def level_of(self, prior_inds: Tensor) -> Tensor:
        return torch.bucketize(prior_inds.contiguous(), self.level_starts, right=True) - 1

    def nearest_cells(self, points: Tensor) -> Tensor:
        """The first prior of each level's nearest cell, (G, L), for points (G, 2)."""
        cells = ((points[:, None] - self.origins) / self.strides).round_().clamp_min_(0)
        column, row = cells.minimum(self.sizes - 1).long().unbind(2)
        return self.level_starts + (row * self.sizes[:, 0] + column) * self.num_base_priors

    def cells_between(
        self, level_inds: Tensor, top_left: Tensor, bottom_right: Tensor
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """List the cells whose centers lie in R rectangles, each on a level of its own.

        Cells on the very edge are included, for the caller to judge.

        Args:
            level_inds: (R,).
            top_left: (R, 2), in pixels.
            bottom_right: (R, 2).

        Yields:
            At least one part of bounded size: each cell's rectangle, and the cell's first prior.
        """
        origins = self.origins.index_select(0, level_inds)
        strides = self.strides.index_select(0, level_inds)
        sizes = self.sizes.index_select(0, level_inds)
        first = ((top_left - SAME_PLACE - origins) / strides).ceil_()
        last = ((bottom_right + SAME_PLACE - origins) / strides).floor_()
        first = first.clamp_min_(0).minimum(sizes).long()
        last = last.clamp_min_(-1).minimum(sizes - 1).long()
        widths, heights = (last - first + 1).clamp_min_(0).unbind(1)
        num_cells = widths * heights

        # From one prior's index to that of its neighbor below.
        row_steps = sizes[:, 0] * self.num_base_priors
        left, top = first.unbind(1)
        first_priors = take(self.level_starts, level_inds).addcmul_(top, row_steps)
        first_priors.add_(left, alpha=self.num_base_priors)

        start = 0
        for num_rects in _part_lengths(num_cells):
            rect_inds, positions = ragged_arange(num_cells[start : start + num_rects])
            rect_inds += start
            start += num_rects
            width = take(widths, rect_inds)
            row = positions // width
            column = positions - row * width
            offsets = row * take(row_steps, rect_inds) + column * self.num_base_priors
            yield rect_inds, take(first_priors, rect_inds) + offsets


def _part_lengths(num_cells: Tensor) -> list[int]:
    """How many rectangles go into each part, so that it has about ``CELLS_IN_A_PART`` cells."""
    if int(num_cells.sum()) <= CELLS_IN_A_PART:
        return [len(num_cells)]
    part_inds = (num_cells.cumsum(0) - num_cells) // CELLS_IN_A_PART
    return part_inds.unique_consecutive(return_counts=True)[1].tolist()
