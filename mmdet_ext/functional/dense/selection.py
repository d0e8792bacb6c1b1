"""The rules that choose positives, each for a whole batch and without a priors x boxes matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from mmdet_ext.functional import boxes as geometry
from mmdet_ext.functional.assign.atss import Claims, claim_positives, settle_claims
from mmdet_ext.functional.assign.nearest import LAST, NEVER, Barriers, nearest_priors
from mmdet_ext.functional.batch import BatchGT
from mmdet_ext.functional.dense.pyramid import Pyramid

ROUNDING = 1e-3  # the share by which a bound on an IoU is eased, so that it holds in fp32


class Batch(NamedTuple):
    """What a rule works on. There is at least one box."""

    pyramid: Pyramid
    truth: BatchGT
    images: int
    floor: Tensor | None  # (B, P) 0 if usable, LAST in an ignore region, NEVER off the image

    @property
    def barriers(self) -> Barriers | None:
        return None if self.floor is None else Barriers(self.floor, self.truth.img_inds)

    def slot(self, prior: Tensor, box: Tensor) -> Tensor:
        """Where an owner keeps these priors, in the images of these boxes."""
        return self.truth.img_inds.take(box) * self.pyramid.total + prior

    def usable(self, claims: Sequence[Claims]) -> Claims:
        """The claims on usable priors, with slots in place of priors."""
        prior, box, quality = map(torch.cat, zip(*claims, strict=True)) if claims[1:] else claims[0]
        joined = Claims(self.slot(prior, box), box, quality)
        return joined if self.floor is None else joined.only(self.floor.take(joined.prior) == 0)

    def settle(self, claims: Claims) -> tuple[Tensor, Tensor]:
        """The owner, and the best quality of each prior, from claims on slots."""
        owner, best = settle_claims(claims, self.images * self.pyramid.total, -torch.inf)
        return owner.view(self.images, -1), best.view(self.images, -1)


class Selection(Protocol):
    def __call__(self, batch: Batch) -> Tensor:
        """The owner (B, P)."""


@dataclass(frozen=True)
class AdaptiveSelection:
    """ATSS."""

    topk: int

    def __call__(self, batch: Batch) -> Tensor:
        priors, boxes = batch.pyramid.priors, batch.truth.bboxes
        candidates = nearest_priors(
            priors, geometry.box_centers(geometry.to_sides(boxes)), self.topk, batch.barriers
        )
        sides = boxes.T.contiguous()[..., None]
        near = geometry.sides_at(priors.boxes, candidates.prior)
        claims = claim_positives(candidates, near, sides, geometry.iou(near, sides))
        return batch.settle(batch.usable([claims]))[0]


@dataclass(frozen=True)
class SpatialScaleSelection:
    """FCOS's: inside the box, with the furthest side in the level's range; the smallest box wins.

    With ``centre_radius``, only locations within that many strides of the box's centre count.
    """

    regress_ranges: Sequence[tuple[float, float]] = (
        (-1, 64),
        (64, 128),
        (128, 256),
        (256, 512),
        (512, 1e8),
    )
    centre_radius: float | None = None

    def __call__(self, batch: Batch) -> Tensor:
        pyramid, boxes = batch.pyramid, batch.truth.bboxes
        ranges, size = boxes.new_tensor(self.regress_ranges), boxes[:, 2:] - boxes[:, :2]
        longest = size.amax(1, keepdim=True)
        may_fit = (longest >= ranges[:, 0]) & (longest <= 2 * (1 + ROUNDING) * ranges[:, 1])
        box, level = may_fit.nonzero().unbind(1)
        low, high = boxes.index_select(0, box).chunk(2, 1)
        inner = low, high
        if self.centre_radius is not None:
            middle, reach = (low + high) / 2, pyramid.stride[level] * self.centre_radius
            inner = low.maximum(middle - reach), high.minimum(middle + reach)
        nearest, furthest = ranges.index_select(0, level).chunk(2, 1)
        rectangles = inner[0].maximum(high - furthest), inner[1].minimum(low + furthest)
        table = torch.cat([low, high, *inner, nearest, furthest], 1).T.contiguous()
        smallness, claims = -size.prod(1), []
        for row, prior in pyramid.cells_between(level, *rectangles):
            first, last, within, least, most = geometry.take_columns(table, row).split(
                [2, 2, 4, 1, 1]
            )
            point = geometry.take_columns(pyramid.priors.centres, prior)
            distance = torch.maximum(point - first, last - point).amax(0)
            fits = ((distance >= least) & (distance <= most)).view(-1)
            fits &= geometry.depth_inside(point, within) > 0
            whose = box.take(row)
            claims.append(Claims(prior, whose, smallness.take(whose)).only(fits))
        return batch.settle(batch.usable(claims))[0]


@dataclass(frozen=True)
class IoUSelection:
    """RetinaNet's: positive from one IoU on, background below another, and ignored between.

    A box also keeps its best priors if their IoU is at least ``best_from``; the last box wins.
    """

    positive_from: float
    negative_below: float
    best_from: float | None

    def __call__(self, batch: Batch) -> Tensor:
        claims = batch.usable(self._overlaps(batch))
        owner, best = batch.settle(claims)
        is_positive = best >= self.positive_from
        owner.mul_(is_positive).masked_fill_(~is_positive & (best >= self.negative_below), -1)
        if self.best_from is not None:
            top = claims.quality.new_zeros(len(batch.truth.bboxes))
            top.scatter_reduce_(0, claims.box, claims.quality, "amax")
            kept = claims.only(claims.quality >= top.clamp_min_(self.best_from).take(claims.box))
            owner.view(-1).scatter_reduce_(0, kept.prior, kept.box + 1, "amax", include_self=False)
        return owner

    def _overlaps(self, batch: Batch) -> list[Claims]:
        """Every pair with an IoU that can matter: over a threshold, or its box's best."""
        pyramid, boxes = batch.pyramid, batch.truth.bboxes
        sides, middle = boxes.T.contiguous(), geometry.box_centers(geometry.to_sides(boxes)).T

        # Each shape of anchor overlaps a box most in the nearest cell.
        shapes = torch.arange(pyramid.anchors, device=boxes.device)
        nearest = pyramid.nearest_cells(middle)[..., None] + shapes  # (G, L, A)
        most = geometry.iou(
            geometry.sides_at(pyramid.priors.boxes, nearest), sides[..., None, None]
        )
        reached = most
        if batch.floor is not None:
            reached = most * (batch.floor[batch.truth.img_inds[:, None, None], nearest] == 0)
        threshold = min(self.positive_from, self.negative_below)
        least = reached.amax((1, 2)).clamp_max_(threshold).mul_(1 - ROUNDING)
        box, level, shape = (most > least[:, None, None]).nonzero().unbind(1)

        # That IoU needs a shared area, and so an overlap on each axis, which bounds the distance.
        anchor = pyramid.first_cell[level, shape]
        size, anchor_size = (boxes[:, 2:] - boxes[:, :2])[box], anchor[:, 2:] - anchor[:, :2]
        shared = (least / (1 + least))[box] * (size.prod(1) + anchor_size.prod(1))
        reach = (size + anchor_size) / 2 - shared[:, None] / size.minimum(anchor_size).flip(1)
        claims = []
        for row, cell in pyramid.cells_between(level, middle[box] - reach, middle[box] + reach):
            prior, whose = cell + shape.take(row), box.take(row)
            overlap = geometry.iou(
                geometry.sides_at(pyramid.priors.boxes, prior), geometry.take_columns(sides, whose)
            )
            claims.append(Claims(prior, whose, overlap).only(overlap > least.take(whose)))
        return claims


def floor_of(valid: Tensor | None, ignored: Tensor | None) -> Tensor | None:
    """``Batch.floor`` from which priors (B, P) are on the image, and which in ignore regions."""
    floor = None if ignored is None else ignored * LAST
    return floor if valid is None else torch.where(valid, 0.0 if floor is None else floor, NEVER)
