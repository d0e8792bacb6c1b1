"""Boxes claim priors, and each prior goes to its best claim."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mmdet_ext.functional.batch import mask_to_inds
from mmdet_ext.functional.devices import take

# An assignment holds one of these for each prior, as mmdet's AssignResult.gt_inds does.
IGNORED = -1
NEGATIVE = 0
FIRST_GT = 1  # a positive of box i holds FIRST_GT + i

_OUTBID = torch.iinfo(torch.long).max


class Claims(NamedTuple):
    """Pairs of a prior and a ground-truth box that wants it. Each field is (M,)."""

    prior_inds: Tensor
    gt_inds: Tensor
    scores: Tensor  # higher is better: mostly the IoU

    def select(self, mask: Tensor) -> "Claims":
        inds = mask_to_inds(mask)
        return Claims(
            take(self.prior_inds, inds), take(self.gt_inds, inds), take(self.scores, inds)
        )

    @classmethod
    def concat(cls, parts: Sequence["Claims"]) -> "Claims":
        if len(parts) == 1:
            return parts[0]
        return cls(
            torch.cat([part.prior_inds for part in parts]),
            torch.cat([part.gt_inds for part in parts]),
            torch.cat([part.scores for part in parts]),
        )


def settle_claims(
    claims: Claims, num_priors: int, unclaimed_score: float = -torch.inf
) -> tuple[Tensor, Tensor]:
    """Give each prior to its best claim, or among equals to the first box.

    Args:
        claims: With prior indices below ``num_priors``.
        num_priors: The length of the results.
        unclaimed_score: The score of a prior without a claim; below that of every claim.

    Returns:
        The assignment (P,), ``NEGATIVE`` or ``FIRST_GT`` plus a box's index; and the scores (P,).
    """
    best_scores = claims.scores.new_full((num_priors,), unclaimed_score)
    best_scores.scatter_reduce_(0, claims.prior_inds, claims.scores, "amax")
    is_outbid = claims.scores < take(best_scores, claims.prior_inds)
    bids = (claims.gt_inds + FIRST_GT).masked_fill_(is_outbid, _OUTBID)
    assigned = bids.new_full((num_priors,), NEGATIVE)
    assigned.scatter_reduce_(0, claims.prior_inds, bids, "amin", include_self=False)
    return assigned, best_scores
