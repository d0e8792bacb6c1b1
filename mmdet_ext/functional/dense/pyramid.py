"""The priors of a head that knows its grids, and finding them by place."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from mmdet_ext.functional import boxes as geometry
from mmdet_ext.functional.batch import ragged
from mmdet_ext.functional.grid import SAME_PLACE, Grid, Priors, level_starts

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


def cell_boxes(first: Tensor, cell: Tensor, width: Tensor | int, stride: Tensor) -> Tensor:
    """Boxes (M, 4) of a first cell, moved to cells (M,) that are numbered row by row."""
    row = cell // width
    x, y = (torch.stack([cell - row * width, row], 1) * stride).unbind(1)
    return first + torch.stack([x, y, x, y], 1)


class Pyramid:
    """A lattice laid over maps of given sizes (height, width). Tables are (L, 2), for x and y."""

    def __init__(self, lattice: Lattice, sizes: Sequence[Sequence[int]], device: torch.device):
        if len(sizes) != len(lattice.strides):
            raise ValueError(
                f"The head got {len(sizes)} maps, but has the strides {list(lattice.strides)}. "
                "Give it one stride for each output of the neck."
            )
        self.anchors = lattice.first_cell.shape[1]
        origins = geometry.centres(lattice.first_cell[:, 0]).T.tolist()
        self.grids = tuple(
            Grid((width, height), (x, y), stride, self.anchors)
            for (height, width), (x, y), stride in zip(sizes, origins, lattice.strides, strict=True)
        )
        self.first_cell = lattice.first_cell.to(device)
        table = torch.tensor([grid[:3] for grid in self.grids], dtype=torch.float32, device=device)
        self.size, self.origin, self.stride = table[:, 0].long(), table[:, 1], table[:, 2]
        self.counts = tuple(grid.priors for grid in self.grids)
        self.start = torch.tensor(level_starts(self.counts), device=device)
        self.total = sum(self.counts)

    @cached_property
    def priors(self) -> Priors:
        """All of them, which prediction does without."""
        boxes = torch.cat([self._level_boxes(level) for level in range(len(self.counts))])
        return Priors(boxes, geometry.centres(boxes), self.counts, self.grids)

    def boxes_at(self, prior: Tensor) -> Tensor:
        """The boxes (M, 4) of some priors."""
        level = self.level_of(prior)
        place = prior - self.start.take(level)
        return cell_boxes(
            self.first_cell.flatten(0, 1).index_select(
                0, level * self.anchors + place % self.anchors
            ),
            place // self.anchors,
            self.size[:, 0].take(level),
            self.stride.index_select(0, level),
        )

    def level_of(self, prior: Tensor) -> Tensor:
        return torch.bucketize(prior.contiguous(), self.start, right=True) - 1

    def _level_boxes(self, level: int) -> Tensor:
        (width, height), first = self.grids[level].size, self.first_cell[level]
        across, down = self.stride[level].diag().repeat(1, 2)
        steps = torch.arange(max(width, height), device=first.device)[:, None]
        row = (first + (steps[:width] * across)[:, None]).view(1, -1)
        return row.addcmul(steps[:height], down.repeat(width * self.anchors)).view(-1, 4)

    def stride_of(self, prior: Tensor) -> Tensor:
        """The stride (M, 2) of each prior's level."""
        return self.stride[self.level_of(prior)]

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

        Yields parts of bounded size: the rectangle of each cell, and its first prior. Cells on
        the very edge are included, for the caller to judge.
        """
        origin, stride, size = self.origin[level], self.stride[level], self.size[level]
        first = ((low - SAME_PLACE - origin) / stride).ceil_().clamp_min_(0).minimum(size).long()
        last = ((high + SAME_PLACE - origin) / stride).floor_().clamp_min_(-1).minimum(size - 1)
        columns, rows = (last.long() - first + 1).clamp_min_(0).unbind(1)
        cells = columns * rows
        row_step = size[:, 0] * self.anchors
        corner = self.start[level] + first[:, 1] * row_step + first[:, 0] * self.anchors
        part = (cells.cumsum(0) - cells) // (geometry.PAIRS_AT_ONCE // 8)
        start = 0
        for length in part.unique_consecutive(return_counts=True)[1].tolist():
            rectangle, place = ragged(cells[start : start + length])
            rectangle += start
            start += length
            width = columns.take(rectangle)
            row = place // width
            moved = row * row_step.take(rectangle) + (place - row * width) * self.anchors
            yield rectangle, corner.take(rectangle) + moved
