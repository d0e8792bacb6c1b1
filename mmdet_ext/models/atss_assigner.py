"""mmdet's assigner interface over the ATSS rule."""

from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import torch
from mmdet.models.task_modules import AssignResult, BaseAssigner, BboxOverlaps2D
from mmdet.registry import TASK_UTILS
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor

from mmdet_ext.functional import boxes as geometry
from mmdet_ext.functional.assign.atss import Claims, claim_positives, settle_claims
from mmdet_ext.functional.assign.grid import Priors
from mmdet_ext.functional.assign.known_priors import KnownPriors
from mmdet_ext.functional.assign.nearest import LAST, Barriers, nearest_priors
from mmdet_ext.models.unpack import as_bboxes
from mmdet_ext.registry import replaces_stock

NO_OVERLAP = -1e8  # what stock reports in max_overlaps for a prior that is not positive
BOXES_PER_CALL = 32  # of a custom IoU calculator, which can only give a whole matrix


@replaces_stock(TASK_UTILS)
class ATSSAssigner(BaseAssigner):
    """Adaptive training sample selection, in time and memory that grow with boxes + priors.

    Args:
        topk: Candidates per level. With A anchors in a cell, the paper takes 9 * A.
        alpha: If set, candidates are rated by DDOD's ``score ** (1 - alpha) * IoU ** alpha``
            of their predictions, in place of their own IoU.
        iou_calculator: The config of an IoU calculator.
        ignore_iof_thr: If above 0, a prior of which an ignore region covers more than this
            share is neither positive nor negative.

    Attributes:
        routes: Counts the calls that had boxes, by how their candidates were found: ``window``
            (the fast path), ``small`` (too little work to need it) or ``search`` (some level
            was searched whole for some box).
    """

    topk: int
    alpha: float | None
    iou_calculator: Any
    ignore_iof_thr: float

    def __init__(
        self,
        topk: int,
        alpha: float | None = None,
        iou_calculator: Mapping[str, Any] | None = None,
        ignore_iof_thr: float = -1,
    ) -> None:
        if isinstance(topk, bool) or not isinstance(topk, Integral) or topk < 1:
            raise ValueError(f"topk must be a whole number of at least 1, but is {topk!r}.")
        self.topk = int(topk)
        self.alpha = alpha
        self.iou_calculator = TASK_UTILS.build(iou_calculator or {"type": BboxOverlaps2D})
        self.ignore_iof_thr = ignore_iof_thr
        self.routes: Counter[str] = Counter()
        self._known: KnownPriors = KnownPriors()

    def assign(
        self,
        pred_instances: InstanceData,
        num_level_priors: Sequence[int] | InstanceData | None = None,
        gt_instances: InstanceData | None = None,
        gt_instances_ignore: InstanceData | None = None,
    ) -> AssignResult:
        """Assign one image's priors: 0 is negative, -1 ignored, and n the n-th box.

        Takes both of mmdet's calls: ``(pred, level counts, gt, ignore)`` as ATSSHead makes it,
        and ``(pred, gt, ignore)`` as AnchorHead does, whose levels are read from the priors.
        """
        counts = num_level_priors
        if isinstance(counts, InstanceData):
            ignore = gt_instances_ignore if gt_instances is None else gt_instances
            counts, gt_instances, gt_instances_ignore = None, counts, ignore
        if gt_instances is None:
            raise ValueError("gt_instances is None. For an image without boxes, pass empty ones.")
        priors = as_bboxes(pred_instances.priors, "priors")
        boxes = as_bboxes(gt_instances.bboxes, "gt_instances.bboxes")
        total, count, labels = priors.shape[0], boxes.shape[0], gt_instances.labels
        levels = None if counts is None else _checked_counts(counts, total)
        ignored = self._ignored(priors, gt_instances_ignore)

        assigned_labels = priors.new_full((total,), -1, dtype=torch.long)
        if count and total:
            geometry.require_finite(boxes, "gt_instances.bboxes")
            with torch.inference_mode():
                described = self._known.describe(priors, levels, count)
                claims = self._claim(described, boxes, labels, pred_instances, ignored)
            owner, quality = settle_claims(claims, total, NO_OVERLAP)
            won = labels.take(owner.take(claims.prior) - 1)
            assigned_labels.scatter_(0, claims.prior, won.long())
        else:
            owner, quality = torch.zeros_like(assigned_labels), priors.new_zeros(total)
        if ignored is not None:
            owner.masked_fill_(ignored, -1)
        return AssignResult(count, owner, quality, assigned_labels)

    def _claim(
        self,
        priors: Priors,
        boxes: Tensor,
        labels: Tensor,
        pred: InstanceData,
        ignored: Tensor | None,
    ) -> Claims:
        barriers = None
        if ignored is not None:
            barriers = Barriers(ignored[None] * LAST, torch.zeros_like(labels, dtype=torch.long))
        sides = boxes.T.contiguous()
        candidates = nearest_priors(
            priors, torch.add(*sides.chunk(2)).mul_(0.5), self.topk, barriers
        )
        self.routes["search" if candidates.searched else "window" if priors.grids else "small"] += 1

        sides, near = sides.unsqueeze(2), geometry.sides_at(priors.boxes, candidates.prior)
        if self.alpha is None:
            quality = self._overlaps(near, sides)
        else:
            quality = self._prediction_quality(pred, candidates.prior, sides, labels, self.alpha)
        claims = claim_positives(candidates, near, sides, quality)
        return claims if ignored is None else claims.only(~ignored.take(claims.prior))

    def _prediction_quality(
        self, pred: InstanceData, prior: Tensor, boxes: Tensor, labels: Tensor, alpha: float
    ) -> Tensor:
        if "scores" not in pred or "bboxes" not in pred:
            raise ValueError(
                f"alpha={alpha} rates predictions, but pred_instances has only "
                f"{sorted(pred.keys())}. Use a head that passes scores and bboxes (DDODHead), "
                "or leave alpha out."
            )
        predicted = geometry.sides_at(get_box_tensor(pred.bboxes), prior).float()
        score = pred.scores[prior, labels[:, None]].float().sigmoid()
        return score ** (1 - alpha) * self._overlaps(predicted, boxes) ** alpha

    def _overlaps(self, candidates: Tensor, boxes: Tensor) -> Tensor:
        """The IoU of each box (4, G, 1) with its own candidates (4, G, N)."""
        if is_plain_iou(self.iou_calculator):
            return geometry.iou(candidates, boxes)
        parts = zip(
            candidates.split(BOXES_PER_CALL, 1), boxes.split(BOXES_PER_CALL, 1), strict=True
        )
        rows = []
        for theirs, some in parts:
            matrix = self.iou_calculator(theirs.flatten(1).T, some.flatten(1).T)
            rows.append(matrix.reshape(*theirs.shape[1:], -1).diagonal(dim1=0, dim2=2).T)
        return torch.cat(rows).float()

    def _ignored(self, priors: Tensor, ignore: InstanceData | None) -> Tensor | None:
        """Which priors lie in an ignore region; None if there is no such region."""
        if self.ignore_iof_thr <= 0 or ignore is None or not len(ignore) or not len(priors):
            return None
        regions = as_bboxes(ignore.bboxes, "gt_instances_ignore.bboxes")
        geometry.require_finite(regions, "gt_instances_ignore.bboxes")
        if is_plain_iou(self.iou_calculator):
            return geometry.max_iof(priors, regions) > self.ignore_iof_thr
        ignored = priors.new_zeros(len(priors), dtype=torch.bool)
        for some in geometry.chunk_slices(len(regions), len(priors)):
            covered = self.iou_calculator(priors, regions[some], mode="iof")
            ignored |= covered.amax(1) > self.ignore_iof_thr
        return ignored


def is_plain_iou(calculator: Any) -> bool:
    return type(calculator) is BboxOverlaps2D and calculator.dtype != "fp16"


def _checked_counts(counts: Sequence[int], total: int) -> tuple[int, ...]:
    given = [int(count) for count in counts]
    if sum(given) != total or min(given, default=0) < 0:
        raise ValueError(
            f"num_level_priors={given} must be counts that add up to the {total} priors; "
            f"they add up to {sum(given)}."
        )
    return tuple(count for count in given if count)
