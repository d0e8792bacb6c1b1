"""From a batch's boxes to the list of positives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mmdet_ext.functional import boxes as geometry
from mmdet_ext.functional.assign.atss import MIN_DEPTH
from mmdet_ext.functional.batch import BatchGT
from mmdet_ext.functional.dense.every_box import LEAD_CENTERNESS, give_leads
from mmdet_ext.functional.dense.pyramid import Pyramid
from mmdet_ext.functional.dense.selection import Batch, Selection, floor_of


class Positives(NamedTuple):
    """Each (M, ...), in the order of their priors."""

    image: Tensor
    prior: Tensor
    box: Tensor  # in the batch's list
    centerness: Tensor


class Targets(NamedTuple):
    positives: Positives
    taught: Tensor  # (B, P) the priors that are positive or background


@dataclass(frozen=True)
class Sampling:
    """A selection rule, and what is done round it."""

    selection: Selection
    ignore_iof_thr: float = -1
    in_gt_box: bool = False
    ignore_crowds: bool = False
    positive_for_every_box: bool = False

    @torch.no_grad()
    def __call__(
        self,
        pyramid: Pyramid,
        truth: BatchGT,
        images: int,
        valid: Tensor | None = None,
        crowds: Sequence[Tensor] = (),
    ) -> Targets:
        """``valid`` (B, P) marks the priors that count; ``crowds`` are each image's, or none."""
        priors, ignored = pyramid.priors, None
        if crowds and self.ignore_iof_thr > 0:
            shares = [geometry.max_iof(priors.boxes, regions) for regions in crowds]
            ignored = torch.stack(shares) > self.ignore_iof_thr
        batch = Batch(pyramid, truth, images, floor_of(valid, ignored))
        owner, is_lead = pyramid.start.new_zeros(images, pyramid.total), None
        if len(truth.bboxes):
            owner = self.selection(batch)
            if self.in_gt_box:
                image, prior, _, points, sides = _positives(batch, owner)
                outside = geometry.depth_inside(points, sides) <= MIN_DEPTH
                owner[image[outside], prior[outside]] = -1
            if self.positive_for_every_box:
                is_lead = give_leads(batch, owner)

        taught = owner >= 0 if batch.floor is None else (owner >= 0) & (batch.floor == 0)
        if crowds and self.ignore_crowds:
            crowded = torch.stack(
                [geometry.points_in_regions(priors.centres, some) for some in crowds]
            )
            taught &= (owner > 0) | ~crowded
        image, prior, box, points, sides = _positives(batch, owner)
        centerness = geometry.centerness(points, sides)
        if is_lead is not None:
            centerness = centerness.maximum(is_lead[image, prior] * LEAD_CENTERNESS)
        return Targets(Positives(image, prior, box, centerness), taught)


def _positives(batch: Batch, owner: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The image, prior and box of each positive, with its centre (2, M) and the box's sides."""
    image, prior = (owner > 0).nonzero().unbind(1)
    prior, order = prior.sort(stable=True)
    image = image[order]
    box = owner[image, prior] - 1
    points = geometry.take_columns(batch.pyramid.priors.centres, prior)
    return image, prior, box, points, geometry.sides_at(batch.truth.bboxes, box)
