"""The ground truth of a batch as one list, and index arithmetic on such lists."""

from typing import NamedTuple

import torch
from torch import Tensor


class BatchGT(NamedTuple):
    """The ground-truth boxes of all images, image after image."""

    bboxes: Tensor  # (G, 4)
    labels: Tensor  # (G,)
    img_inds: Tensor  # (G,)

    def select(self, mask: Tensor) -> "BatchGT":
        inds = mask_to_inds(mask)
        return BatchGT(self.bboxes[inds], self.labels[inds], self.img_inds[inds])


def mask_to_inds(mask: Tensor) -> Tensor:
    """The flat indices at which a mask is true. Indexing by the mask would search it each time."""
    return mask.reshape(-1).nonzero().view(-1)


def ragged_arange(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Lay runs of the given lengths end to end.

    Returns:
        Each element's run, and its position in it: [2, 3] gives [0, 0, 1, 1, 1], [0, 1, 0, 1, 2].
    """
    run_inds = torch.repeat_interleave(lengths)
    starts = lengths.cumsum(0) - lengths
    flat_inds = torch.arange(len(run_inds), device=run_inds.device)
    return run_inds, flat_inds - starts.index_select(0, run_inds)
