"""The rules that choose positives, each for a whole batch and without a priors x boxes matrix.

Each rule lets the boxes claim priors, and then settles the claims.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mmdet_ext.functional.assign.atss import claim_positives, find_candidates
from mmdet_ext.functional.assign.claims import FIRST_GT, IGNORED, NEGATIVE, Claims, settle_claims
from mmdet_ext.functional.assign.priors import PriorMasks
from mmdet_ext.functional.batch import BatchGT
from mmdet_ext.functional.boxes import box_centers, depth_inside, iou, sides_at, take_columns
from mmdet_ext.functional.dense.pyramid import Pyramid
from mmdet_ext.functional.devices import take

ROUNDING = 1e-3  # the share by which a bound is eased, so that it holds in fp32
FCOS_RANGES = ((-1, 64), (64, 128), (128, 256), (256, 512), (512, 1e8))


class Batch(NamedTuple):
    """What a rule works on."""

    pyramid: Pyramid
    gt: BatchGT
    num_imgs: int
    masks: PriorMasks

    def with_batch_inds(self, claims: Claims) -> Claims:
        """The claims with their priors numbered from 0 to B * P, as in a flat (B, P) tensor."""
        img_inds = take(self.gt.img_inds, claims.gt_inds)
        flat_inds = claims.prior_inds.add(img_inds, alpha=self.pyramid.num_priors)
        return claims._replace(prior_inds=flat_inds)

    def usable(self, batch_claims: Claims) -> Claims:
        """The claims on priors that are valid and not ignored."""
        is_usable = self.masks.usable()
        if is_usable is None:
            return batch_claims
        return batch_claims.select(take(is_usable, batch_claims.prior_inds))

    def settle(self, batch_claims: Claims) -> tuple[Tensor, Tensor]:
        """The assignment (B, P), and each prior's best score."""
        assigned, scores = settle_claims(batch_claims, self.num_imgs * self.pyramid.num_priors)
        return assigned.view(self.num_imgs, -1), scores.view(self.num_imgs, -1)


Selection = Callable[[Batch], Tensor]  # from a batch with at least one box to its assignment (B, P)


@dataclass(frozen=True)
class AdaptiveSelection:
    """ATSS's rule.

    Args:
        topk: Candidates per level.
    """

    topk: int

    def __call__(self, batch: Batch) -> Tensor:
        candidates = find_candidates(
            batch.pyramid.priors, batch.gt.bboxes, self.topk, batch.masks, batch.gt.img_inds
        )
        claims = batch.with_batch_inds(claim_positives(candidates))  # all on usable priors
        assigned, _ = batch.settle(claims)
        return assigned


@dataclass(frozen=True)
class SpatialScaleSelection:
    """FCOS's rule, registered as ``SpatialScaleAssigner``.

    A prior is positive if its center is in the box, and its distance to the box's furthest side is
    in the range of its level. Among several boxes the smallest wins. It is no ``BaseAssigner``:
    only our dense heads take it, and a subclass overrides ``__call__``.

    Args:
        regress_ranges: The least and the largest such distance of each level, in pixels.
        centre_radius: If set, only priors within that many strides of the box's center count.
    """

    regress_ranges: Sequence[tuple[float, float]] = FCOS_RANGES
    centre_radius: float | None = None

    def __call__(self, batch: Batch) -> Tensor:
        pyramid = batch.pyramid
        gt_bboxes = batch.gt.bboxes
        gt_sizes = gt_bboxes[:, 2:] - gt_bboxes[:, :2]
        ranges = gt_bboxes.new_tensor(self.regress_ranges)

        # The furthest side is between half the box's longer side and all of it away. That leaves
        # R pairs of a box and a level.
        longer = gt_sizes.amax(1, keepdim=True)
        may_fit = (longer >= ranges[:, 0]) & (longer <= 2 * (1 + ROUNDING) * ranges[:, 1])
        gt_inds, level_inds = may_fit.nonzero().unbind(1)
        top_left, bottom_right = gt_bboxes.index_select(0, gt_inds).chunk(2, 1)
        min_dist, max_dist = ranges.index_select(0, level_inds).chunk(2, 1)

        # The region in which a positive's center must lie.
        region_tl = top_left
        region_br = bottom_right
        if self.centre_radius is not None:
            centers = (top_left + bottom_right) / 2
            radius = pyramid.strides[level_inds] * self.centre_radius
            region_tl = top_left.maximum(centers - radius)
            region_br = bottom_right.minimum(centers + radius)

        # Only cells in that region, and within max_dist of every side, are looked at.
        search_tl = region_tl.maximum(bottom_right - max_dist)
        search_br = region_br.minimum(top_left + max_dist)
        columns = [top_left, bottom_right, region_tl, region_br, min_dist, max_dist]
        pair_table = torch.cat(columns, 1).T.contiguous()  # (10, R), for one gather
        smallness = -gt_sizes.prod(1)
        claims = []
        for pair_inds, prior_inds in pyramid.cells_between(level_inds, search_tl, search_br):
            tl, br, region, low, high = take_columns(pair_table, pair_inds).split([2, 2, 4, 1, 1])
            points = take_columns(pyramid.priors.centers, prior_inds)
            furthest = torch.maximum(points - tl, br - points).amax(0)
            in_range = ((furthest >= low) & (furthest <= high)).view(-1)
            is_pos = in_range & (depth_inside(points, region) > 0)
            claimants = take(gt_inds, pair_inds)
            claims.append(Claims(prior_inds, claimants, take(smallness, claimants)).select(is_pos))
        batch_claims = batch.with_batch_inds(Claims.concat(claims))
        assigned, _ = batch.settle(batch.usable(batch_claims))
        return assigned


@dataclass(frozen=True)
class IoUSelection:
    """RetinaNet's rule, as mmdet's ``MaxIoUAssigner`` has it.

    Args:
        pos_iou_thr: A prior is positive from this IoU on.
        neg_iou_thr: It is negative below this one, and ignored between the two.
        min_pos_iou: If set, a box also keeps its best priors if their IoU is at least this.
            Among several such boxes the last wins.
    """

    pos_iou_thr: float
    neg_iou_thr: float
    min_pos_iou: float | None

    def __call__(self, batch: Batch) -> Tensor:
        claims = batch.with_batch_inds(self._overlapping_pairs(batch))
        claims = batch.usable(claims)
        assigned, max_overlaps = batch.settle(claims)
        not_pos = max_overlaps < self.pos_iou_thr
        assigned.masked_fill_(not_pos, NEGATIVE)
        assigned.masked_fill_(not_pos & (max_overlaps >= self.neg_iou_thr), IGNORED)
        if self.min_pos_iou is not None:
            gt_max_overlaps = claims.scores.new_full(batch.gt.labels.shape, self.min_pos_iou)
            gt_max_overlaps.scatter_reduce_(0, claims.gt_inds, claims.scores, "amax")
            best = claims.select(claims.scores >= take(gt_max_overlaps, claims.gt_inds))
            assigned.view(-1).scatter_reduce_(
                0, best.prior_inds, best.gt_inds + FIRST_GT, "amax", include_self=False
            )
        return assigned

    def _overlapping_pairs(self, batch: Batch) -> Claims:
        """Every pair with an IoU that can matter: over a threshold, or its box's best."""
        pyramid = batch.pyramid
        gt_bboxes = batch.gt.bboxes
        gt_sides = gt_bboxes.T.contiguous()
        gt_centers = box_centers(gt_sides).T

        # Each base anchor overlaps a box most in the nearest cell.
        all_base_inds = torch.arange(pyramid.num_base_priors, device=gt_bboxes.device)
        nearest = pyramid.nearest_cells(gt_centers)[..., None] + all_base_inds  # (G, L, A)
        max_ious = iou(sides_at(pyramid.priors.bboxes, nearest), gt_sides[..., None, None])

        # So the box's best IoU is at least the best of those that it may use.
        usable_ious = max_ious
        is_usable = batch.masks.usable()
        if is_usable is not None:
            usable_ious = max_ious * is_usable[batch.gt.img_inds[:, None, None], nearest]
        lowest_thr = min(self.pos_iou_thr, self.neg_iou_thr)
        min_ious = usable_ious.amax((1, 2)).clamp_max_(lowest_thr).mul_(1 - ROUNDING)  # (G,)
        gt_inds, level_inds, base_inds = (max_ious > min_ious[:, None, None]).nonzero().unbind(1)

        # That IoU needs a shared area, and so an overlap on each axis, which bounds the distance
        # between the two centers.
        anchors = pyramid.base_anchors[level_inds, base_inds]
        anchor_sizes = anchors[:, 2:] - anchors[:, :2]
        gt_sizes = (gt_bboxes[:, 2:] - gt_bboxes[:, :2])[gt_inds]
        min_area = (min_ious / (1 + min_ious))[gt_inds] * (gt_sizes.prod(1) + anchor_sizes.prod(1))
        min_overlap = min_area[:, None] / gt_sizes.minimum(anchor_sizes).flip(1)
        reach = (gt_sizes + anchor_sizes) / 2 - min_overlap
        centers = gt_centers[gt_inds]

        claims = []
        for rows, cells in pyramid.cells_between(level_inds, centers - reach, centers + reach):
            prior_inds = cells + take(base_inds, rows)
            claimants = take(gt_inds, rows)
            prior_sides = sides_at(pyramid.priors.bboxes, prior_inds)
            ious = iou(prior_sides, take_columns(gt_sides, claimants))
            claims.append(
                Claims(prior_inds, claimants, ious).select(ious > take(min_ious, claimants))
            )
        return Claims.concat(claims)
