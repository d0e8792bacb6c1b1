"""COCO's precision-recall curves and AP, from the matches of all images.

C counts the classes, A the ranges of areas, T the IoU thresholds and R the recalls.
"""

from collections.abc import Sequence

import numpy as np

from mmdet_ext.evaluation.matching import (
    ALL_AREAS,
    AREA_RANGES,
    AT_50,
    AT_75,
    IGNORED,
    IOU_THRS,
    LARGE,
    MEDIUM,
    SMALL,
    TRUE,
    Matches,
    in_area_ranges,
)
from mmdet_ext.evaluation.truth import ImageTruth

RECALLS = np.linspace(0, 1, 101)
NO_OBJECTS = -1.0  # COCO's AP where there is nothing to find


def precision_curves(
    truths: Sequence[ImageTruth], matches: Sequence[Matches], num_classes: int
) -> np.ndarray:
    """The best precision at each recall or a higher one.

    Args:
        truths: The objects of every image of the split.
        matches: Those of the images that were predicted, in any order.
        num_classes: C.

    Returns:
        (C, A, T, R) precisions, which are NaN where a class has no object in a range of areas.
    """
    gt_labels = np.concatenate([truth.labels[~truth.crowd] for truth in truths])
    gt_areas = np.concatenate([truth.areas[~truth.crowd] for truth in truths])
    num_gts = np.stack(
        [np.bincount(gt_labels[fits], minlength=num_classes) for fits in in_area_ranges(gt_areas)],
        axis=1,
    )

    matches = sorted(matches, key=lambda one: one.img_ind)  # the order of equal scores
    scores = np.concatenate([one.scores for one in matches])
    labels = np.concatenate([one.labels for one in matches])
    outcomes = np.concatenate([one.outcomes for one in matches], axis=2)
    order = np.lexsort((-scores, labels))
    starts = np.searchsorted(labels[order], np.arange(num_classes + 1))

    curves = np.full((num_classes, len(AREA_RANGES), len(IOU_THRS), len(RECALLS)), np.nan)
    for label, area_ind in np.argwhere(num_gts > 0):
        det_inds = order[starts[label] : starts[label + 1]]
        for thr_ind, ranked in enumerate(outcomes[area_ind][:, det_inds]):
            curves[label, area_ind, thr_ind] = _curve(ranked, num_gts[label, area_ind])
    return curves


def _curve(ranked_outcomes: np.ndarray, num_gts: int) -> np.ndarray:
    """The precisions (R,) of one class's detections, which are given from the best down."""
    ranks = np.flatnonzero(ranked_outcomes[ranked_outcomes != IGNORED] == TRUE) + 1
    num_found = np.arange(1, len(ranks) + 1)
    best_from_here = np.maximum.accumulate((num_found / ranks)[::-1])[::-1]
    # A recall that is never reached has no precision.
    return np.append(best_from_here, 0)[np.searchsorted(num_found / num_gts, RECALLS)]


def mean_ap(curves: np.ndarray) -> float:
    """The mean of some precisions, without those that had nothing to find."""
    known = curves[~np.isnan(curves)]
    return float(known.mean()) if known.size else NO_OBJECTS


def coco_figures(curves: np.ndarray) -> dict[str, float]:
    """COCO's six APs of the curves (C, A, T, R), under the names that mmdet gives them."""
    return dict(
        mAP=mean_ap(curves[:, ALL_AREAS]),
        mAP_50=mean_ap(curves[:, ALL_AREAS, AT_50]),
        mAP_75=mean_ap(curves[:, ALL_AREAS, AT_75]),
        mAP_s=mean_ap(curves[:, SMALL]),
        mAP_m=mean_ap(curves[:, MEDIUM]),
        mAP_l=mean_ap(curves[:, LARGE]),
    )
