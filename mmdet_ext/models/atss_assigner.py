"""mmdet's assigner interface over the ATSS rule."""

from collections import Counter
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
from mmdet.models.task_modules import AssignResult, BaseAssigner, BboxOverlaps2D
from mmdet.registry import TASK_UTILS
from mmdet.structures.bbox import get_box_tensor
from mmdet.utils import OptConfigType
from mmengine.structures import InstanceData
from torch import Tensor

from mmdet_ext.functional.assign.atss import Candidates, claim_positives, find_candidates
from mmdet_ext.functional.assign.claims import FIRST_GT, IGNORED, NEGATIVE, settle_claims
from mmdet_ext.functional.assign.known_priors import KnownPriors
from mmdet_ext.functional.assign.priors import PriorMasks, Priors
from mmdet_ext.functional.boxes import chunk_slices, iou, max_iof, require_finite, sides_at
from mmdet_ext.functional.devices import take
from mmdet_ext.models.unpack import as_bboxes
from mmdet_ext.registry import replaces_stock

# What mmdet's AssignResult holds for a prior that is not positive.
NO_LABEL = -1
NO_OVERLAP = -1e8

GTS_PER_CALL = 32  # of a custom IoU calculator, which can only give a whole matrix


@replaces_stock(TASK_UTILS)
class ATSSAssigner(BaseAssigner):
    """Adaptive training sample selection, in time and memory that grow with boxes + priors.

    Any mmdet head can call ``assign``. Our dense heads do not: they read ``topk`` and
    ``ignore_iof_thr``, and apply the same functions to a whole batch.

    Args:
        topk: Candidates per level. With A anchors in a cell, the paper takes 9 * A.
        alpha: If set, candidates are rated by DDOD's ``score ** (1 - alpha) * IoU ** alpha``
            of their predictions, in place of their own IoU.
        iou_calculator: The config of an IoU calculator; by default ``BboxOverlaps2D``.
        ignore_iof_thr: If above 0, a prior of which an ignore region covers more than this
            share is neither positive nor negative.

    Attributes:
        routes: Counts the calls that had boxes, by how their candidates were found: ``window``
            (the fast path), ``small`` (too little work to need it) or ``search`` (some level
            was searched whole for some box).
    """

    def __init__(
        self,
        topk: int,
        alpha: float | None = None,
        iou_calculator: OptConfigType = None,
        ignore_iof_thr: float = -1,
    ) -> None:
        if isinstance(topk, bool) or not isinstance(topk, Integral) or topk < 1:
            raise ValueError(f"topk must be a whole number of at least 1, but is {topk!r}.")
        self.topk: int = int(topk)
        self.alpha: float | None = alpha
        self.iou_calculator: Any = TASK_UTILS.build(iou_calculator or dict(type=BboxOverlaps2D))
        self.ignore_iof_thr: float = ignore_iof_thr
        self.routes: Counter[str] = Counter()
        self._known_priors: KnownPriors = KnownPriors()

    def assign(
        self,
        pred_instances: InstanceData,
        num_level_priors: Sequence[int] | InstanceData | None = None,
        gt_instances: InstanceData | None = None,
        gt_instances_ignore: InstanceData | None = None,
    ) -> AssignResult:
        """Assign one image's priors to its boxes.

        It takes both of mmdet's calls: ``(pred, level counts, gt, ignore)`` as ``ATSSHead`` makes
        it, and ``(pred, gt, ignore)`` as ``AnchorHead`` does.

        Args:
            pred_instances: With ``priors`` (P, 4); under ``alpha`` also the predicted ``bboxes``
                (P, 4) and the logits ``scores`` (P, C).
            num_level_priors: How many priors each level has. Without it, the levels are read
                from the priors' order and sizes.
            gt_instances: With ``bboxes`` (G, 4) and ``labels`` (G,).
            gt_instances_ignore: With the ``bboxes`` of the ignore regions.

        Returns:
            The result, whose ``gt_inds`` (P,) are -1 for an ignored prior, 0 for a negative, and
            i + 1 for a positive of box i.
        """
        if isinstance(num_level_priors, InstanceData):  # the short call: each is one place early
            if gt_instances is not None:
                gt_instances_ignore = gt_instances
            gt_instances = num_level_priors
            num_level_priors = None
        if gt_instances is None:
            raise ValueError("gt_instances is None. For an image without boxes, pass empty ones.")
        prior_bboxes = as_bboxes(pred_instances.priors, "priors")
        gt_bboxes = as_bboxes(gt_instances.bboxes, "gt_instances.bboxes")
        num_priors = prior_bboxes.shape[0]
        num_gts = gt_bboxes.shape[0]
        counts = _checked_counts(num_level_priors, num_priors)
        ignored = self._ignored_priors(prior_bboxes, gt_instances_ignore)

        labels = prior_bboxes.new_full((num_priors,), NO_LABEL, dtype=torch.long)
        if num_gts and num_priors:
            require_finite(gt_bboxes, "gt_instances.bboxes")
            with torch.inference_mode():
                priors = self._known_priors.describe(prior_bboxes, counts, num_gts)
                candidates = self._find_candidates(priors, gt_bboxes, ignored)
                candidates = self._rate(candidates, pred_instances, gt_instances.labels)
                claims = claim_positives(candidates)
            assigned, max_overlaps = settle_claims(claims, num_priors, NO_OVERLAP)
            # Every claim on a prior writes the label of that prior's winner, so they agree.
            winners = take(assigned, claims.prior_inds) - FIRST_GT
            labels.scatter_(0, claims.prior_inds, take(gt_instances.labels, winners).long())
        else:
            assigned = torch.full_like(labels, NEGATIVE)
            max_overlaps = prior_bboxes.new_zeros(num_priors)
        if ignored is not None:
            assigned.masked_fill_(ignored, IGNORED)
        return AssignResult(num_gts, assigned, max_overlaps, labels)

    def _find_candidates(
        self, priors: Priors, gt_bboxes: Tensor, ignored: Tensor | None
    ) -> Candidates:
        masks = PriorMasks(ignored=None if ignored is None else ignored[None])
        candidates = find_candidates(priors, gt_bboxes, self.topk, masks)
        self.routes[candidates.nearest.route] += 1
        return candidates

    def _rate(self, candidates: Candidates, pred: InstanceData, gt_labels: Tensor) -> Candidates:
        """Put the rating of ``alpha`` or of a custom calculator in place of the plain IoU."""
        if self.alpha is None:
            if is_plain_iou(self.iou_calculator):
                return candidates
            overlaps = self._overlaps(candidates.prior_sides, candidates.gt_sides)
            return candidates._replace(overlaps=overlaps)

        if "scores" not in pred or "bboxes" not in pred:
            raise ValueError(
                f"alpha={self.alpha} rates predictions, but pred_instances has only "
                f"{sorted(pred.keys())}. Use a head that passes scores and bboxes (DDODHead), "
                "or leave alpha out."
            )
        prior_inds = candidates.nearest.prior_inds
        pred_sides = sides_at(get_box_tensor(pred.bboxes), prior_inds).float()
        overlaps = self._overlaps(pred_sides, candidates.gt_sides)
        scores = pred.scores[prior_inds, gt_labels[:, None]].float().sigmoid()
        return candidates._replace(overlaps=scores ** (1 - self.alpha) * overlaps**self.alpha)

    def _overlaps(self, sides: Tensor, gt_sides: Tensor) -> Tensor:
        """The calculator's IoU (G, N) of each box (4, G, 1) with its own candidates (4, G, N)."""
        if is_plain_iou(self.iou_calculator):
            return iou(sides, gt_sides)
        num_candidates = sides.shape[2]
        parts = []
        for start in range(0, sides.shape[1], GTS_PER_CALL):
            bboxes = sides[:, start : start + GTS_PER_CALL].flatten(1).T
            gt_bboxes = gt_sides[:, start : start + GTS_PER_CALL].flatten(1).T
            matrix = self.iou_calculator(bboxes, gt_bboxes)
            by_gt = matrix.reshape(len(gt_bboxes), num_candidates, len(gt_bboxes))
            parts.append(by_gt.diagonal(dim1=0, dim2=2).T)
        return torch.cat(parts).float()

    def _ignored_priors(self, priors: Tensor, ignore: InstanceData | None) -> Tensor | None:
        """Which priors lie in an ignore region; None if there is no such region."""
        if self.ignore_iof_thr <= 0 or not ignore or not len(priors):
            return None
        regions = as_bboxes(ignore.bboxes, "gt_instances_ignore.bboxes")
        require_finite(regions, "gt_instances_ignore.bboxes")
        if is_plain_iou(self.iou_calculator):
            return max_iof(priors, regions) > self.ignore_iof_thr
        ignored = priors.new_zeros(len(priors), dtype=torch.bool)
        for rows in chunk_slices(len(regions), len(priors)):
            iofs = self.iou_calculator(priors, regions[rows], mode="iof")
            ignored |= iofs.amax(1) > self.ignore_iof_thr
        return ignored


def is_plain_iou(calculator: Any) -> bool:
    """Whether an IoU calculator gives what ``functional.boxes.iou`` does."""
    return type(calculator) is BboxOverlaps2D and calculator.dtype != "fp16"


def _checked_counts(
    num_level_priors: Sequence[int] | None, num_priors: int
) -> tuple[int, ...] | None:
    """The counts without the empty levels."""
    if num_level_priors is None:
        return None
    counts = [int(count) for count in num_level_priors]
    if sum(counts) != num_priors or min(counts, default=0) < 0:
        raise ValueError(
            f"num_level_priors={counts} must be counts that add up to the {num_priors} priors; "
            f"they add up to {sum(counts)}."
        )
    return tuple(count for count in counts if count)
