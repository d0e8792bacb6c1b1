"""What a model gets right and wrong at a score threshold, for boxes at an IoU of 0.5.

D counts an image's detections, and G its objects.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mmdet_ext.evaluation.matching import (
    ALL_AREAS,
    AT_50,
    FALSE,
    IGNORED,
    TRUE,
    Matches,
    as_xywh,
    overlaps,
)
from mmdet_ext.evaluation.truth import ImageTruth

SCORE_THRS = np.arange(1, 1000) / 1000  # among which the best is sought


@dataclass(frozen=True)
class OperatingPoint:
    """The figures of the detections with at least a score. One with nothing to divide is 0."""

    score: float
    precision: float
    recall: float
    f1: float


def operating_points(
    truths: Sequence[ImageTruth], matches: Sequence[Matches], score_thrs: Sequence[float]
) -> list[OperatingPoint]:
    """Precision, recall and F1 over the objects of all classes together, at each threshold."""
    scores = np.concatenate([one.scores for one in matches])
    outcomes = np.concatenate([one.outcomes[ALL_AREAS, AT_50] for one in matches])
    num_gts = sum(int((~truth.crowd).sum()) for truth in truths)

    def count(outcome: int) -> list[int]:
        ranked = np.sort(scores[outcomes == outcome])
        return (len(ranked) - ranked.searchsorted(np.array(score_thrs, ranked.dtype))).tolist()

    return [
        OperatingPoint(
            score=score,
            precision=num_true / max(num_true + num_false, 1),
            recall=num_true / max(num_gts, 1),
            f1=2 * num_true / max(num_true + num_false + num_gts, 1),
        )
        for score, num_true, num_false in zip(score_thrs, count(TRUE), count(FALSE), strict=True)
    ]


def best_point(points: Sequence[OperatingPoint]) -> OperatingPoint:
    """The point with the best F1. Of several it takes the middle, which leaves the most room."""
    best_f1 = max(point.f1 for point in points)
    equals = [point for point in points if point.f1 == best_f1]
    return equals[len(equals) // 2]


class ImageErrors(NamedTuple):
    """One image at a threshold. Crowds, and the detections on them, are in none of the masks."""

    truth: ImageTruth
    matches: Matches
    is_true: np.ndarray  # (D,)
    is_false: np.ndarray  # (D,)
    is_missed: np.ndarray  # (G,)

    @property
    def num_errors(self) -> int:
        return int(self.is_false.sum() + self.is_missed.sum())


def image_errors(truth: ImageTruth, matches: Matches, score_thr: float) -> ImageErrors:
    """Sort an image's detections of at least a score, and its objects, into right and wrong."""
    outcomes = np.where(matches.scores >= score_thr, matches.outcomes[ALL_AREAS, AT_50], IGNORED)
    is_true = outcomes == TRUE
    is_missed = ~truth.crowd
    is_missed[matches.gt_inds[is_true]] = False
    return ImageErrors(truth, matches, is_true, outcomes == FALSE, is_missed)


def confusion_matrix(images: Sequence[ImageErrors], num_classes: int) -> np.ndarray:
    """How often an object of each row's class was taken for each column's.

    A false detection that lies on a missed object is a confusion of their two classes. Other
    false detections count in a last row, and other missed objects in a last column.

    Returns:
        (num_classes + 1, num_classes + 1) counts.
    """
    background = num_classes
    matrix = np.zeros((num_classes + 1, num_classes + 1), int)
    for image in images:
        true_labels = image.matches.labels[image.is_true]
        np.add.at(matrix, (true_labels, true_labels), 1)

        false_labels = image.matches.labels[image.is_false]
        false_bboxes = as_xywh(image.matches.bboxes[image.is_false])
        missed_labels = image.truth.labels[image.is_missed]
        missed_bboxes = as_xywh(image.truth.bboxes[image.is_missed])
        labels_beneath = np.full(len(false_labels), background)
        is_free = np.ones(len(missed_labels), bool)
        no_crowds = np.zeros(len(missed_labels), bool)
        for det_ind, near_inds, ious in overlaps(false_bboxes, missed_bboxes, no_crowds):
            gt_ind = near_inds[np.where(is_free[near_inds], ious, 0).argmax()]
            if is_free[gt_ind]:
                is_free[gt_ind] = False
                labels_beneath[det_ind] = missed_labels[gt_ind]
        np.add.at(matrix, (labels_beneath, false_labels), 1)
        np.add.at(matrix, (missed_labels[is_free], background), 1)
    return matrix
