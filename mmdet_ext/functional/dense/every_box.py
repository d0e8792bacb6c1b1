"""A positive for every box, also for those too small or thin to hold a prior's centre.

Each box gets one *lead* prior that no other box may take: its most central positive or, where
the rule gave it none, the best free prior nearby.
"""

import torch
from torch import Tensor

from mmdet_ext.functional import boxes as geometry
from mmdet_ext.functional.assign.atss import Claims, settle_claims
from mmdet_ext.functional.assign.nearest import Barriers, nearest_priors
from mmdet_ext.functional.dense.selection import Batch

CELLS = 9  # of each level, among which a box without positives looks
LEAD_CENTERNESS = 0.5  # the least target of a lead: with less it would hardly train or score


def give_leads(batch: Batch, owner: Tensor) -> Tensor:
    """Make the leads positive in ``owner``, and return which priors (B, P) they are."""
    boxes, flat = batch.truth.bboxes, owner.view(-1)
    slot = (flat > 0).nonzero().view(-1)
    box = flat.take(slot) - 1
    points = geometry.take_columns(batch.pyramid.priors.centres, slot % batch.pyramid.total)
    # The roles are swapped here: priors compete for a box.
    central = Claims(box, slot, geometry.centerness(points, geometry.sides_at(boxes, box)))
    lead = settle_claims(central, len(boxes), -1)[0] - 1
    is_lead = torch.zeros_like(flat, dtype=torch.bool).index_fill_(0, lead[lead >= 0], True)

    has_area = (boxes[:, 2:] > boxes[:, :2]).all(1)
    waiting = ((lead < 0) & has_area).nonzero().view(-1)
    if not len(waiting):
        return is_lead.view_as(owner)
    claims = _wishes(batch, waiting)
    while len((claims := claims.only(~is_lead.take(claims.prior))).box):
        # Each box asks for its best free prior, and each prior goes to the best box that asks.
        choice, quality = settle_claims(
            Claims(claims.box, claims.prior, claims.quality), len(boxes), -torch.inf
        )
        asking = choice.nonzero().view(-1)
        asked = Claims(choice[asking] - 1, asking, quality[asking])
        winner = settle_claims(asked, len(flat), -torch.inf)[0]
        won = asked.only(winner.take(asked.prior) == asked.box + 1)
        flat[won.prior], is_lead[won.prior] = won.box + 1, True
        claims = claims.only(~torch.isin(claims.box, won.box))
    return is_lead.view_as(owner)


def _wishes(batch: Batch, waiting: Tensor) -> Claims:
    """The priors near each waiting box, rated by IoU less the squared distance in prior sizes."""
    priors, boxes = batch.pyramid.priors, batch.truth.bboxes[waiting]
    middle = geometry.box_centers(geometry.to_sides(boxes))
    barriers = None if batch.floor is None else Barriers(batch.floor, batch.truth.img_inds[waiting])
    near = nearest_priors(priors, middle, CELLS * batch.pyramid.anchors, barriers)
    sides = geometry.sides_at(priors.boxes, near.prior)
    distance = (
        (geometry.take_columns(priors.centres, near.prior) - middle[..., None]).square().sum(0)
    )
    # Dividing by the finest prior's area keeps a coarse level from winning by its size alone.
    quality = geometry.iou(sides, boxes.T[..., None]) - distance / geometry.box_area(sides[..., :1])
    box = waiting[:, None].expand_as(near.prior)
    claims = Claims(near.prior.flatten(), box.flatten(), quality.flatten())
    return batch.usable([claims if near.real is None else claims.only(near.real.flatten())])
