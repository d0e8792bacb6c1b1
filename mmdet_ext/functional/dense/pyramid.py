"""The priors of a head that knows its grids, and finding them by place."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mmdet_ext.functional import boxes as geometry
from mmdet_ext.functional.assign.grid import SAME_PLACE, Grid, Priors, level_starts
from mmdet_ext.functional.batch import ragged_arange

POINT_SIDE = 8  # in strides: the square that stands for a point wherever an IoU is needed


class Lattice(NamedTuple):
    """What a head's priors are, whatever the size of the image."""

    strides: Sequence[tuple[int, int]]  # (x, y) of each level
    first_cell: Tensor  # (L, A, 4) the boxes of each level's first cell

    @classmethod
    def of_points(cls, strides: Sequence[tuple[int, int]], offset: float) -> "Lattice":
        stride = torch.tensor(strides).float()[:, None]
        low, high = offset - POINT_SIDE / 2, offset + POINT_SIDE / 2
        return cls(strides, torch.cat([low * stride, high * stride], 2))


class Places(NamedTuple):
    """Some priors: what a box is regressed from."""

    boxes: Tensor  # (M, 4)
    stride: Tensor  # (M, 2)


class Pyramid:
    """A lattice laid over maps of given sizes (height, width). Tables are (L, 2), for x and y."""

    def __init__(self, lattice: Lattice, sizes: Sequence[Sequence[int]], device: torch.device):
        if len(sizes) != len(lattice.strides):
            raise ValueError(
                f"The head got {len(sizes)} maps, but has the strides {list(lattice.strides)}. "
                "Give it one stride for each output of the neck."
            )
        self.anchors = lattice.first_cell.shape[1]
        origins = geometry.box_centers(geometry.to_sides(lattice.first_cell[:, 0])).T.tolist()
        self.grids = tuple(
            Grid((width, height), (x, y), stride, self.anchors)
            for (height, width), (x, y), stride in zip(sizes, origins, lattice.strides, strict=True)
        )
        self.first_cell = lattice.first_cell.to(device)
        table = torch.tensor([grid[:3] for grid in self.grids], dtype=torch.float32, device=device)
        self.size, self.origin, self.stride = table[:, 0].long(), table[:, 1], table[:, 2]
        counts = tuple(grid.priors for grid in self.grids)
        self.start, self.total = torch.tensor(level_starts(counts), device=device), sum(counts)
        boxes = self._boxes()
        self.priors = Priors(
            boxes, geometry.box_centers(geometry.to_sides(boxes)), counts, self.grids
        )

    def places(self, prior: Tensor) -> Places:
        stride = self.stride.index_select(0, self.level_of(prior))
        return Places(self.priors.boxes.index_select(0, prior), stride)

    def level_of(self, prior: Tensor) -> Tensor:
        return torch.bucketize(prior.contiguous(), self.start, right=True) - 1

    def _boxes(self) -> Tensor:
        """Each level's first row, moved down as a whole: long lines are what a CPU adds fastest."""
        longest = max(side for grid in self.grids for side in grid.size)
        steps = torch.arange(longest, dtype=torch.float32, device=self.start.device)[:, None]
        across, down = self.stride.diag_embed().repeat(1, 1, 2).unbind(1)  # each (L, 4)
        rows = (self.first_cell[:, None] + (steps * across[:, None])[:, :, None]).flatten(1)
        levels = []
        for grid, row, move in zip(
            self.grids, rows, down.repeat(1, longest * self.anchors), strict=True
        ):
            length = 4 * grid.size[0] * self.anchors
            levels.append(row[:length].addcmul(steps[: grid.size[1]], move[:length]).view(-1))
        return torch.cat(levels).view(-1, 4)

    def within(self, shapes: Sequence[Sequence[int]]) -> Tensor | None:
        """Which priors (B, P) have their cell begin in each image; None if all do."""
        last = [max((g.size[i] - 1) * g.stride[i] for g in self.grids) for i in (0, 1)]
        if all(width > last[0] and height > last[1] for height, width, *_ in shapes):
            return None
        height, width = self.start.new_tensor([shape[:2] for shape in shapes]).T[..., None, None]
        levels = []
        for grid in self.grids:
            x = torch.arange(grid.size[0] * grid.anchors, device=width.device) // grid.anchors
            y = torch.arange(grid.size[1], device=width.device)[:, None]
            levels.append(((x * grid.stride[0] < width) & (y * grid.stride[1] < height)).flatten(1))
        return torch.cat(levels, 1)

    def nearest_cells(self, points: Tensor) -> Tensor:
        """The first prior of each level's nearest cell, (G, L), for points (G, 2)."""
        cell = ((points[:, None] - self.origin) / self.stride).round_().clamp_min_(0)
        x, y = cell.minimum(self.size - 1).long().unbind(2)
        return self.start + (y * self.size[:, 0] + x) * self.anchors

    def cells_between(
        self, level: Tensor, low: Tensor, high: Tensor
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """The cells whose centres lie in rectangles from low to high (R, 2), on levels (R,).

        Yields at least one part, each of bounded size: the rectangle of each cell, and its first
        prior. Cells on the very edge are included, for the caller to judge.
        """
        origin, stride, size = (
            t.index_select(0, level) for t in (self.origin, self.stride, self.size)
        )
        first = ((low - SAME_PLACE - origin) / stride).ceil_().clamp_min_(0).minimum(size).long()
        last = ((high + SAME_PLACE - origin) / stride).floor_().clamp_min_(-1).minimum(size - 1)
        columns, rows = (last.long() - first + 1).clamp_min_(0).unbind(1)
        cells, (left, top) = columns * rows, first.unbind(1)
        row_step = size[:, 0] * self.anchors
        corner = self.start.take(level).addcmul_(top, row_step).add_(left, alpha=self.anchors)
        start, lengths, most = 0, [len(cells)], geometry.PAIRS_AT_ONCE // 8
        if int(cells.sum()) > most:
            part = (cells.cumsum(0) - cells) // most
            lengths = part.unique_consecutive(return_counts=True)[1].tolist()
        for length in lengths:
            rectangle, place = ragged_arange(cells[start : start + length])
            rectangle += start
            start += length
            width = columns.take(rectangle)
            row = place // width
            moved = row * row_step.take(rectangle) + (place - row * width) * self.anchors
            yield rectangle, corner.take(rectangle) + moved
