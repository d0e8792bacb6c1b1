"""The boxes of a batch as one list."""

from typing import NamedTuple

import torch
from torch import Tensor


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
