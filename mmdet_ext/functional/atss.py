"""Adaptive training sample selection (Zhang et al., 2020), from the candidates on."""

from typing import NamedTuple

import torch
from torch import Tensor

from mmdet_ext.functional.boxes import depth_inside, pick
from mmdet_ext.functional.grid import Priors
from mmdet_ext.functional.nearest import Candidates

MIN_DEPTH = 0.01  # pixels between a positive's centre and the sides of its box


class Claims(NamedTuple):
    """Pairs of a prior and a box that wants it, each (M,)."""

    prior: Tensor
    box: Tensor
    quality: Tensor

    def only(self, keep: Tensor) -> "Claims":
        index = keep.nonzero().view(-1)
        return Claims(*(field.take(index) for field in self))


def adaptive_threshold(quality: Tensor, real: Tensor | None) -> Tensor:
    """The mean plus the sample deviation of each box's candidates: (G, N) to (G, 1).

    Summed in fp64, so that the order of summation, which differs by device, does not show.
    A lone candidate has no deviation, and meets its own threshold.
    """
    if real is None:
        deviation, mean = torch.std_mean(quality.double(), 1, quality.shape[1] > 1, keepdim=True)
        return deviation.add_(mean).float()
    weight = real.double()
    values = quality * weight
    count = weight.sum(1, keepdim=True)
    mean = values.sum(1, keepdim=True).div_(count)
    squares = values.sub_(mean).mul_(weight).square_().sum(1, keepdim=True)
    return squares.div_(count.sub_(1).clamp_min_(1)).sqrt_().add_(mean).float()


def claim_positives(
    priors: Priors, boxes: Tensor, candidates: Candidates, quality: Tensor
) -> Claims:
    """The candidates that reach their box's threshold, with a centre inside it (4, G, 1)."""
    passed = quality >= adaptive_threshold(quality, candidates.real)
    passed &= depth_inside(pick(priors.centres, candidates.prior), boxes) > MIN_DEPTH
    if candidates.real is not None:
        passed &= candidates.real
    flat = passed.view(-1).nonzero().view(-1)
    box = flat.div(quality.shape[1], rounding_mode="trunc")
    return Claims(candidates.prior.take(flat), box, quality.take(flat))


def settle_claims(claims: Claims, priors: int, no_quality: float) -> tuple[Tensor, Tensor]:
    """Give each prior to its best claim, or among equals to the first box.

    Returns for each of the priors its box's number, from 1, and the quality; 0 and
    ``no_quality`` where nothing claims it.
    """
    best = claims.quality.new_full((priors,), no_quality)
    best.scatter_reduce_(0, claims.prior, claims.quality, "amax")
    number = (claims.box + 1).masked_fill_(claims.quality < best.take(claims.prior), 1 << 62)
    owner = number.new_zeros(priors)
    return owner.scatter_reduce_(0, claims.prior, number, "amin", include_self=False), best
