"""A positive for every box, also for those too small or thin to hold a prior's center.

Each box gets one *lead* prior that no other box may take: its most central positive or, where
the rule gave it none, the best free prior nearby. Priors are numbered through the batch here.
"""

import torch
from torch import Tensor

from mmdet_ext.functional.assign.atss import find_candidates
from mmdet_ext.functional.assign.claims import FIRST_GT, NEGATIVE, Claims, settle_claims
from mmdet_ext.functional.batch import mask_to_inds
from mmdet_ext.functional.boxes import box_area, box_centers, centerness, sides_at, take_columns
from mmdet_ext.functional.dense.selection import Batch
from mmdet_ext.functional.devices import take

NEARBY_CELLS = 9  # of each level, among which a box without positives looks
LEAD_CENTERNESS = 0.5  # the least target of a lead: with less it would hardly train or score


def give_leads(batch: Batch, assigned: Tensor) -> Tensor:
    """Make the leads positive in the assignment (B, P), and return which priors they are."""
    gt_bboxes = batch.gt.bboxes
    flat_assigned = assigned.view(-1)
    is_lead = torch.zeros_like(flat_assigned, dtype=torch.bool)

    pos_inds = mask_to_inds(flat_assigned >= FIRST_GT)
    gt_inds = take(flat_assigned, pos_inds) - FIRST_GT
    points = take_columns(batch.pyramid.priors.centers, pos_inds % batch.pyramid.num_priors)
    positives = Claims(pos_inds, gt_inds, centerness(points, sides_at(gt_bboxes, gt_inds)))
    leads = _best_claim_of_each_gt(positives, len(gt_bboxes))
    is_lead.index_fill_(0, leads.prior_inds, True)

    has_area = (gt_bboxes[:, 2:] > gt_bboxes[:, :2]).all(1)
    waiting_inds = mask_to_inds(has_area.index_fill_(0, leads.gt_inds, False))
    if not len(waiting_inds):
        return is_lead.view_as(assigned)

    # In rounds: each box asks for its best free prior, and each prior goes to the best that asks.
    claims = _nearby_claims(batch, waiting_inds)
    claims = claims.select(~take(is_lead, claims.prior_inds))
    while len(claims.gt_inds):
        requests = _best_claim_of_each_gt(claims, len(gt_bboxes))
        winners, _ = settle_claims(requests, len(flat_assigned))
        granted = requests.select(take(winners, requests.prior_inds) == requests.gt_inds + FIRST_GT)
        flat_assigned[granted.prior_inds] = granted.gt_inds + FIRST_GT
        is_lead[granted.prior_inds] = True
        is_settled = take(is_lead, claims.prior_inds) | torch.isin(claims.gt_inds, granted.gt_inds)
        claims = claims.select(~is_settled)
    return is_lead.view_as(assigned)


def _best_claim_of_each_gt(claims: Claims, num_gts: int) -> Claims:
    """``settle_claims`` with the roles swapped: priors compete for a box."""
    swapped = Claims(prior_inds=claims.gt_inds, gt_inds=claims.prior_inds, scores=claims.scores)
    chosen, scores = settle_claims(swapped, num_gts)
    gt_inds = mask_to_inds(chosen != NEGATIVE)
    return Claims(take(chosen, gt_inds) - FIRST_GT, gt_inds, take(scores, gt_inds))


def _nearby_claims(batch: Batch, gt_inds: Tensor) -> Claims:
    """The priors near these boxes, rated by IoU less the squared distance in prior sizes."""
    gt = batch.gt
    topk = NEARBY_CELLS * batch.pyramid.num_base_priors
    nearby = find_candidates(
        batch.pyramid.priors, gt.bboxes[gt_inds], topk, batch.masks, gt.img_inds[gt_inds]
    )
    distances = (box_centers(nearby.prior_sides) - box_centers(nearby.gt_sides)).square().sum(0)
    # Dividing by the finest prior's area keeps a coarse level from winning by its size alone.
    scores = nearby.overlaps - distances / box_area(nearby.prior_sides[..., :1])
    claimants = gt_inds[:, None].expand_as(scores)
    claims = Claims(nearby.nearest.prior_inds.flatten(), claimants.flatten(), scores.flatten())
    if nearby.nearest.is_usable is not None:
        claims = claims.select(nearby.nearest.is_usable)
    return batch.with_batch_inds(claims)
