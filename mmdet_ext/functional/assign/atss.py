"""Adaptive training sample selection (Zhang et al., 2020).

The rule is ``find_candidates``, then ``claim_positives``, then ``settle_claims``.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vector_norm

from mmdet_ext.functional.assign.claims import Claims
from mmdet_ext.functional.assign.nearest import NearestPriors, nearest_priors
from mmdet_ext.functional.assign.priors import NO_MASKS, PriorMasks, Priors
from mmdet_ext.functional.batch import mask_to_inds
from mmdet_ext.functional.boxes import box_centers, depth_inside, iou, sides_at
from mmdet_ext.functional.devices import take

MIN_DEPTH = 0.01  # pixels between a positive's center and the sides of its box


class Candidates(NamedTuple):
    """The N priors that each of G boxes chooses from."""

    nearest: NearestPriors
    prior_sides: Tensor  # (4, G, N)
    gt_sides: Tensor  # (4, G, 1)
    overlaps: Tensor  # (G, N) the IoUs


def find_candidates(
    priors: Priors,
    gt_bboxes: Tensor,
    topk: int,
    masks: PriorMasks = NO_MASKS,
    img_inds: Tensor | None = None,
) -> Candidates:
    """The ``topk`` priors of each level nearest to each box's center, and their IoUs with it.

    Args:
        priors: Those of one image; every image of a batch has the same.
        gt_bboxes: (G, 4), of one image or of a batch.
        topk: How many to take from a level.
        masks: Priors to leave out, or to take last.
        img_inds: (G,) each box's row in the masks; None if they have one row.

    Returns:
        The candidates, N = L * ``topk`` for each box.
    """
    gt_sides = gt_bboxes.T.contiguous()
    nearest = nearest_priors(priors, box_centers(gt_sides), topk, masks, img_inds)
    prior_sides = sides_at(priors.bboxes, nearest.prior_inds)
    gt_sides = gt_sides.unsqueeze(2)
    return Candidates(nearest, prior_sides, gt_sides, iou(prior_sides, gt_sides))


def adaptive_threshold(overlaps: Tensor, exists: Tensor | None = None) -> Tensor:
    """The mean plus the sample deviation of each box's overlaps.

    It is summed in fp64, so that the order of summation does not show, and on the host, since not
    every GPU has fp64. A lone candidate has no deviation, and meets its own threshold.

    Args:
        overlaps: (G, N).
        exists: (G, N) which of them count; None if all do.

    Returns:
        (G, 1), in fp32.
    """
    if not overlaps.is_cpu:
        on_host = adaptive_threshold(overlaps.cpu(), None if exists is None else exists.cpu())
        return on_host.to(overlaps.device)
    values = overlaps.double()
    if exists is None:
        mean = values.mean(1, keepdim=True)
        spread = vector_norm(values - mean, dim=1, keepdim=True)
        degrees_of_freedom = max(values.shape[1] - 1, 1)
        return mean.add_(spread, alpha=degrees_of_freedom**-0.5).float()
    count = exists.sum(1, keepdim=True, dtype=torch.float64)
    mean = (values * exists).sum(1, keepdim=True) / count
    spread = vector_norm((values - mean).mul_(exists), dim=1, keepdim=True)
    return mean.addcdiv_(spread, (count - 1).clamp_min_(1).sqrt_()).float()


def claim_positives(candidates: Candidates) -> Claims:
    """Each box claims the candidates that reach its threshold and have their center inside it."""
    nearest = candidates.nearest
    overlaps = candidates.overlaps
    is_pos = overlaps >= adaptive_threshold(overlaps, nearest.exists)
    is_pos &= depth_inside(box_centers(candidates.prior_sides), candidates.gt_sides) > MIN_DEPTH
    if nearest.is_usable is not None:
        is_pos &= nearest.is_usable
    pos_inds = mask_to_inds(is_pos)
    gt_inds = pos_inds.div(overlaps.shape[1], rounding_mode="trunc")
    return Claims(take(nearest.prior_inds, pos_inds), gt_inds, take(overlaps, pos_inds))
