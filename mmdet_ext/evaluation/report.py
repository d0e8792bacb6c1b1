"""All the figures of a model on a split. An AP is None where there was no object to find."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mmdet_ext.evaluation.at_threshold import (
    SCORE_THRS,
    OperatingPoint,
    best_point,
    confusion_matrix,
    image_errors,
    operating_points,
)
from mmdet_ext.evaluation.average_precision import NO_OBJECTS, mean_ap, precision_curves
from mmdet_ext.evaluation.matching import ALL_AREAS, AT_50, Matches
from mmdet_ext.evaluation.truth import ImageTruth

EVALUATION_FORMAT = 1
NUM_WORST_IMAGES = 8


@dataclass(frozen=True)
class ClassFigures:
    """One class's share of an ``Evaluation``."""

    name: str
    num_objects: int
    ap: float | None
    ap50: float | None
    mask_ap: float | None
    mask_ap50: float | None
    precision: float | None  # at the threshold of the best F1; None without a detection
    recall: float | None
    pr_curve: list[float] | None = field(repr=False)  # at the recalls 0, 0.01, ..., 1 and IoU 0.5


@dataclass(frozen=True)
class WorstImage:
    path: str
    index: int  # in the split
    num_missed: int
    num_false: int


@dataclass(kw_only=True)
class Evaluation:
    """What ``evaluate`` returns, and writes as ``evaluation.json``.

    Attributes:
        model: The file of the weights.
        split: Which images these are, in words.
        folder: Where the JSON file and the pictures are.
        num_images, num_objects: Crowds are not counted.
        ap, ap50: COCO's box AP, over the IoUs from 0.5 to 0.95 and at 0.5.
        mask_ap, mask_ap50: Likewise, if both the model and the data have masks.
        best: The score threshold with the best F1, and the precision and recall there.
        at_default: The same at the threshold that the model predicts with.
        classes: The figures of each class.
        confusion: At ``best``, the objects of each row's class that were taken for each column's.
            The last row holds the false detections, and the last column the missed objects.
        worst_images: Those with the most missed objects and false detections at ``best``.
        by_score: Precision, recall and F1 at each hundredth of the score.
        notes: What qualifies these figures.
    """

    format: int = field(default=EVALUATION_FORMAT, repr=False)
    model: str = ""
    split: str = ""
    folder: str = ""
    num_images: int
    num_objects: int
    ap: float | None
    ap50: float | None
    mask_ap: float | None
    mask_ap50: float | None
    best: OperatingPoint
    at_default: OperatingPoint
    notes: list[str] = field(default_factory=list)
    classes: list[ClassFigures] = field(repr=False)
    confusion: list[list[int]] = field(repr=False)
    worst_images: list[WorstImage] = field(repr=False)
    by_score: list[OperatingPoint] = field(repr=False)


def summarize(
    truths: Sequence[ImageTruth],
    bbox_matches: Sequence[Matches],
    mask_matches: Sequence[Matches],
    classes: Sequence[str],
    default_score: float,
) -> Evaluation:
    """Compute the figures.

    Args:
        truths: Each image's objects.
        bbox_matches: Each image's matches by boxes, in the same order.
        mask_matches: Likewise by masks, or none.
        classes: The name of each label.
        default_score: The model's threshold, which also stands in for the best if nothing is found.
    """
    curves = precision_curves(truths, bbox_matches, len(classes))[:, ALL_AREAS]
    mask_curves = np.full_like(curves, np.nan)
    if mask_matches:
        mask_curves = precision_curves(truths, mask_matches, len(classes))[:, ALL_AREAS]

    points = operating_points(truths, bbox_matches, SCORE_THRS.tolist())
    (at_default,) = operating_points(truths, bbox_matches, [default_score])
    best = best_point(points) if any(point.f1 for point in points) else at_default
    errors = [
        image_errors(truth, matches, best.score)
        for truth, matches in zip(truths, bbox_matches, strict=True)
    ]
    confusion = confusion_matrix(errors, len(classes))
    worst = sorted(errors, key=lambda image: -image.num_errors)[:NUM_WORST_IMAGES]
    return Evaluation(
        num_images=len(truths),
        num_objects=int(confusion[:-1].sum()),
        ap=_ap(curves),
        ap50=_ap(curves[:, AT_50]),
        mask_ap=_ap(mask_curves),
        mask_ap50=_ap(mask_curves[:, AT_50]),
        best=best,
        at_default=at_default,
        classes=[
            _class_figures(name, label, curves[label], mask_curves[label], confusion)
            for label, name in enumerate(classes)
        ],
        confusion=confusion.tolist(),
        worst_images=[
            WorstImage(
                path=str(image.truth.image.path),
                index=image.matches.img_ind,
                num_missed=int(image.is_missed.sum()),
                num_false=int(image.is_false.sum()),
            )
            for image in worst
            if image.num_errors
        ],
        by_score=points[9::10],
    )


def _class_figures(
    name: str, label: int, curves: np.ndarray, mask_curves: np.ndarray, confusion: np.ndarray
) -> ClassFigures:
    num_true = int(confusion[label, label])
    num_objects = int(confusion[label].sum())
    num_detections = int(confusion[:, label].sum())
    return ClassFigures(
        name=name,
        num_objects=num_objects,
        ap=_ap(curves),
        ap50=_ap(curves[AT_50]),
        mask_ap=_ap(mask_curves),
        mask_ap50=_ap(mask_curves[AT_50]),
        precision=num_true / num_detections if num_detections else None,
        recall=num_true / num_objects if num_objects else None,
        pr_curve=curves[AT_50].round(4).tolist() if num_objects else None,
    )


def _ap(curves: np.ndarray) -> float | None:
    ap = mean_ap(curves)
    return None if ap == NO_OBJECTS else ap
