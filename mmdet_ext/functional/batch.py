"""The ground truth of a batch as one list, and index arithmetic on such lists."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from mmdet_ext.ops.compiling import is_compiling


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


def ragged_arange(lengths: Tensor, total: int | None = None) -> tuple[Tensor, Tensor]:
    """Lay runs of the given lengths end to end. Their ``total`` spares a wait for a GPU.

    Returns:
        Each element's run, and its position in it: [2, 3] gives [0, 0, 1, 1, 1], [0, 1, 0, 1, 2].
    """
    run_inds = torch.repeat_interleave(lengths, output_size=total)
    starts = lengths.cumsum(0) - lengths
    flat_inds = torch.arange(len(run_inds), device=run_inds.device)
    return run_inds, flat_inds - starts.index_select(0, run_inds)


def apply_to_rows(
    function: Callable[[Tensor, Tensor], Tensor], first: Tensor, second: Tensor
) -> Tensor:
    """Call a coder or a loss of mmdet's, which works row by row, on two lists of one length.

    Those branch on an empty list, which a compiled graph cannot. There they get a spare row.
    """
    if not is_compiling():
        return function(first, second)
    first = torch.cat([first, first.new_ones(1, *first.shape[1:])])
    second = torch.cat([second, second.new_ones(1, *second.shape[1:])])
    return function(first, second)[:-1]
