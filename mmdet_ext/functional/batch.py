"""The boxes of a batch as one list."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mmdet_ext.functional.boxes import chunks


class BatchBoxes(NamedTuple):
    """Boxes image after image, each image's in their own order."""

    boxes: Tensor  # (G, 4)
    labels: Tensor  # (G,)
    image: Tensor  # (G,)

    def only(self, keep: Tensor) -> "BatchBoxes":
        index = keep.nonzero().view(-1)
        return BatchBoxes(*(field[index] for field in self))


def ragged(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Lay runs of the given lengths end to end: each element's run, and its place in that run."""
    run = torch.repeat_interleave(lengths)
    starts = lengths.cumsum(0) - lengths
    return run, torch.arange(len(run), device=run.device) - starts.index_select(0, run)


def covered(regions: Sequence[Tensor], xs: Tensor, ys: Tensor) -> Tensor:
    """Which points of the lattice xs (W,) by ys (H,) lie in each image's regions: (B, H, W)."""
    inside = xs.new_zeros((len(regions), len(ys), len(xs)), dtype=torch.bool)
    for image, boxes in enumerate(regions):
        for some in chunks(len(boxes), len(xs) * len(ys)):
            x1, y1, x2, y2 = boxes[some].T[..., None, None]
            rows, columns = (ys[:, None] >= y1) & (ys[:, None] <= y2), (xs >= x1) & (xs <= x2)
            inside[image] |= (rows & columns).any(0)
    return inside
