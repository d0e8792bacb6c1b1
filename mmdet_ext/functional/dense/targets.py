"""From a batch's boxes to its training targets: a list of the positives, and a mask."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mmdet_ext.functional.assign.atss import MIN_DEPTH
from mmdet_ext.functional.assign.claims import FIRST_GT, IGNORED, NEGATIVE
from mmdet_ext.functional.assign.priors import PriorMasks
from mmdet_ext.functional.batch import BatchGT
from mmdet_ext.functional.boxes import (
    centerness,
    depth_inside,
    max_iof,
    points_in_regions,
    take_columns,
)
from mmdet_ext.functional.dense.every_box import LEAD_CENTERNESS, give_leads
from mmdet_ext.functional.dense.pyramid import Pyramid
from mmdet_ext.functional.dense.selection import Batch, Selection
from mmdet_ext.functional.devices import take


class Positives(NamedTuple):
    """The M positive priors of a batch, ordered by prior and so by level."""

    img_inds: Tensor  # (M,)
    prior_inds: Tensor  # (M,)
    level_inds: Tensor  # (M,)
    prior_bboxes: Tensor  # (M, 4)
    strides: Tensor  # (M, 2) along x and y
    gt_inds: Tensor  # (M,) into the batch's list of boxes
    gt_bboxes: Tensor  # (M, 4)
    labels: Tensor  # (M,)
    centerness: Tensor  # (M,)


class Targets(NamedTuple):
    """What the losses of a dense head need."""

    pyramid: Pyramid
    positives: Positives
    is_sampled: Tensor  # (B, P) True for positives and negatives, False for ignored priors


@torch.no_grad()
def assign_targets(
    selection: Selection,
    pyramid: Pyramid,
    gt: BatchGT,
    num_imgs: int,
    *,
    valid: Tensor | None = None,
    ignore_regions: Sequence[Tensor] = (),
    ignore_iof_thr: float = -1,
    ignore_crowds: bool = False,
    in_gt_box: bool = False,
    positive_for_every_box: bool = False,
) -> Targets:
    """Apply a selection rule to a batch.

    Args:
        selection: The rule.
        pyramid: The priors, which all images share.
        gt: The batch's boxes.
        num_imgs: B.
        valid: (B, P) the priors that count; None if all do.
        ignore_regions: (r, 4) for each image, or empty.
        ignore_iof_thr: If above 0, ignore priors of which a region covers more than this share.
        ignore_crowds: Ignore negatives whose center is in a region.
        in_gt_box: Ignore positives whose center is outside their box.
        positive_for_every_box: Give each box a lead prior; see ``every_box.py``.

    Returns:
        The targets.
    """
    priors = pyramid.priors
    ignored = None
    if ignore_regions and ignore_iof_thr > 0:
        iofs = torch.stack([max_iof(priors.bboxes, regions) for regions in ignore_regions])
        ignored = iofs > ignore_iof_thr
    batch = Batch(pyramid, gt, num_imgs, PriorMasks(valid, ignored))

    is_lead = None
    if len(gt.bboxes):
        assigned = selection(batch)
        if in_gt_box:
            _ignore_positives_outside(batch, assigned)
        if positive_for_every_box:
            is_lead = give_leads(batch, assigned)
    else:
        assigned = gt.labels.new_full((num_imgs, pyramid.num_priors), NEGATIVE)

    is_sampled = assigned != IGNORED
    is_usable = batch.masks.usable()
    if is_usable is not None:
        is_sampled &= is_usable
    if ignore_regions and ignore_crowds:
        in_crowd = [points_in_regions(priors.centers, regions) for regions in ignore_regions]
        is_sampled &= (assigned >= FIRST_GT) | ~torch.stack(in_crowd)

    positives = _list_positives(batch, assigned)
    if is_lead is not None:
        least = is_lead[positives.img_inds, positives.prior_inds] * LEAD_CENTERNESS
        positives.centerness.clamp_min_(least)
    return Targets(pyramid, positives, is_sampled)


def _list_positives(batch: Batch, assigned: Tensor) -> Positives:
    img_inds, prior_inds = (assigned >= FIRST_GT).nonzero().unbind(1)
    prior_inds, order = prior_inds.sort(stable=True)
    img_inds = take(img_inds, order)
    gt_inds = assigned[img_inds, prior_inds] - FIRST_GT
    gt_bboxes = batch.gt.bboxes.index_select(0, gt_inds)
    pyramid = batch.pyramid
    level_inds = pyramid.level_of(prior_inds)
    points = take_columns(pyramid.priors.centers, prior_inds)
    return Positives(
        img_inds=img_inds,
        prior_inds=prior_inds,
        level_inds=level_inds,
        prior_bboxes=pyramid.priors.bboxes.index_select(0, prior_inds),
        strides=pyramid.strides.index_select(0, level_inds),
        gt_inds=gt_inds,
        gt_bboxes=gt_bboxes,
        labels=take(batch.gt.labels, gt_inds),
        centerness=centerness(points, gt_bboxes.T.contiguous()),
    )


def _ignore_positives_outside(batch: Batch, assigned: Tensor) -> None:
    pos = _list_positives(batch, assigned)
    points = take_columns(batch.pyramid.priors.centers, pos.prior_inds)
    is_outside = depth_inside(points, pos.gt_bboxes.T) <= MIN_DEPTH
    assigned[pos.img_inds[is_outside], pos.prior_inds[is_outside]] = IGNORED
