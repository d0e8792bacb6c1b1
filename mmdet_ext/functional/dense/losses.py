"""The focal loss of a pyramid's class maps, and sums by level."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from mmdet_ext.functional.dense.maps import concat_levels, locate_priors
from mmdet_ext.functional.dense.targets import Targets
from mmdet_ext.functional.focal import focal_loss
from mmdet_ext.ops.compiling import is_compiling

SMALL_MAP = 1 << 18  # values; copying such maps together costs less than a pass over each


def sigmoid_focal_loss(
    cls_scores: Sequence[Tensor], targets: Targets, gamma: float, alpha: float
) -> Tensor:
    """The summed focal loss (L,) of each level.

    It works on large maps as they lie: there is no permuted copy and no one-hot target.
    """
    pyramid, pos, is_sampled = targets
    num_base_priors = pyramid.num_base_priors
    # The logits of a group of levels are (B, A, C, cells). These are in that form too.
    by_cell = is_sampled.view(is_sampled.shape[0], -1, num_base_priors, 1)
    neg_weights = by_cell.permute(0, 2, 3, 1).contiguous() * (1 - alpha)  # (B, A, 1, cells)
    base_inds, cell_inds = locate_priors(pos.prior_inds, num_base_priors)

    # Levels run from large to small. Each large one is a group of its own, and the rest are one.
    # A GPU and a compiled graph copy for less than the steps of another group would cost.
    num_large = 0
    if is_sampled.is_cpu and not is_compiling():
        num_large = sum(level.numel() > SMALL_MAP for level in cls_scores[:-1])
    groups = [[level] for level in cls_scores[:num_large]]
    groups.append(list(cls_scores[num_large:]))
    pos_starts = [0]  # positives are ordered by level
    if num_large:
        pos_starts += accumulate(pos.level_inds.bincount(minlength=num_large).tolist()[:num_large])

    cell_losses = []
    first_cell = 0
    for group, (start, end) in zip(groups, pairwise([*pos_starts, None]), strict=True):
        logits = concat_levels(group, num_base_priors)
        num_cells = logits.shape[3]
        weights = neg_weights.narrow(3, first_cell, num_cells)
        pos_inds = (
            pos.img_inds[start:end],
            base_inds[start:end],
            pos.labels[start:end],
            cell_inds[start:end] - first_cell,
        )
        cell_losses.append(focal_loss(logits, weights, pos_inds, alpha, gamma, keep_last_dim=True))
        first_cell += num_cells
    return (torch.cat(cell_losses) * pyramid.cell_level_onehot()).sum(1)


def sum_by_level(pos_losses: Tensor, targets: Targets) -> Tensor:
    """From a loss (M,) of each positive to the sum (L,) of each level."""
    sums = pos_losses.new_zeros(targets.pyramid.num_levels)
    return sums.index_add(0, targets.positives.level_inds, pos_losses)
