"""Adaptive training sample selection (Zhang et al., 2020), from the candidates on."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vector_norm

from mmdet_ext.functional.assign.nearest import Candidates
from mmdet_ext.functional.boxes import depth_inside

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
    values = quality.double()
    if real is None:
        mean, scale = values.mean(1, keepdim=True), max(values.shape[1] - 1, 1) ** -0.5
        return mean.add_(vector_norm(values - mean, dim=1, keepdim=True), alpha=scale).float()
    count = real.sum(1, keepdim=True).double()
    mean = (values * real).sum(1, keepdim=True).div_(count)
    spread = vector_norm((values - mean).mul_(real), dim=1, keepdim=True)
    return mean.addcdiv_(spread, count.sub_(1).clamp_min_(1).sqrt_()).float()


def claim_positives(
    candidates: Candidates, sides: Tensor, boxes: Tensor, quality: Tensor
) -> Claims:
    """The candidates (4, G, N) that reach their box's threshold, centred inside it (4, G, 1)."""
    passed = quality >= adaptive_threshold(quality, candidates.real)
    passed &= depth_inside(torch.add(*sides.chunk(2)).mul_(0.5), boxes) > MIN_DEPTH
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
