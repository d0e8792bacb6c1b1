"""Matching one image's detections with its objects, by COCO's rules.

An image is settled as soon as it is predicted, so that neither its IoUs nor its masks are kept.
D counts its detections, G its objects, A the ranges of areas and T the IoU thresholds.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools import mask as rle

from mmdet_ext.evaluation.results import encode_crop, encode_mask
from mmdet_ext.evaluation.truth import ImageTruth

IOU_THRS = np.linspace(0.5, 0.95, 10)
AT_50 = 0  # indices into IOU_THRS
AT_75 = 5
AREA_RANGES = np.array([[0, np.inf], [0, 32**2], [32**2, 96**2], [96**2, np.inf]])
ALL_AREAS, SMALL, MEDIUM, LARGE = range(len(AREA_RANGES))

# What becomes of a detection. One on a crowd, or of another size than is asked for, is ignored.
FALSE, TRUE, IGNORED = range(3)
UNMATCHED = -1

IOUS_AT_ONCE = 1_000_000

Regions = np.ndarray | list[dict[str, Any]]  # boxes, or the run lengths of masks


@dataclass(frozen=True)
class Matches:
    """An image's detections from the best score down, and what became of each."""

    img_ind: int
    bboxes: np.ndarray  # (D, 4) x1, y1, x2, y2
    scores: np.ndarray  # (D,)
    labels: np.ndarray  # (D,)
    outcomes: np.ndarray  # (A, T, D) FALSE, TRUE or IGNORED
    gt_inds: np.ndarray  # (D,) the object at an IoU of 0.5 and any area, or UNMATCHED


def match_image(img_ind: int, truth: ImageTruth, pred_instances: Any, iou_type: str) -> Matches:
    """Give each detection, from the best down, the free object of its class that it overlaps most.

    Args:
        img_ind: The image's index in its split.
        truth: Its objects.
        pred_instances: ``bboxes`` (D, 4), ``scores`` (D,), ``labels`` (D,) and, for ``segm``,
            ``masks`` (D, H, W) or ``mask_crops``, in an ``InstanceData`` or a dict.
        iou_type: ``bbox`` or ``segm``.
    """
    scores = pred_instances["scores"].cpu().float().numpy()
    order = np.argsort(-scores, kind="stable")
    bboxes = pred_instances["bboxes"].cpu().double().numpy()[order]
    labels = pred_instances["labels"].cpu().numpy()[order]
    regions: Any
    gt_regions: Any
    if iou_type == "segm":
        encoded_masks = _encoded_masks(pred_instances, (truth.image.height, truth.image.width))
        regions = [encoded_masks[ind] for ind in order]
        gt_regions = truth.encoded_masks()
        areas = np.array([rle.area(region) for region in regions])
    else:
        regions = as_xywh(bboxes)
        gt_regions = as_xywh(truth.bboxes)
        areas = regions[:, 2] * regions[:, 3]

    unmatched_outcomes = np.where(in_area_ranges(areas), FALSE, IGNORED).astype(np.int8)
    outcomes = unmatched_outcomes[:, None].repeat(len(IOU_THRS), axis=1)
    gt_inds = np.full(len(order), UNMATCHED, np.int32)
    counts = in_area_ranges(truth.areas) & ~truth.crowd  # (A, G) the objects that must be found
    is_free = np.ones((len(AREA_RANGES), len(IOU_THRS), len(truth.labels)), bool)
    for det_ind, near_inds, ious in overlaps(regions, gt_regions, truth.crowd):
        same_class = truth.labels[near_inds] == labels[det_ind]
        if not same_class.any():
            continue
        # Of equal IoUs COCO takes the last object, and argmax the first.
        near_inds = near_inds[same_class][::-1]
        ious = ious[same_class][::-1]
        available = is_free[:, :, near_inds] & (ious >= IOU_THRS[:, None])
        # An object that counts comes before any that does not, since no IoU exceeds 1.
        preferences = np.where(counts[:, None, near_inds], ious, ious - 1)
        chosen = near_inds[np.where(available, preferences, -np.inf).argmax(axis=2)]  # (A, T)
        is_matched = available.any(axis=2)
        area_inds, thr_inds = is_matched.nonzero()
        taken = chosen[is_matched]
        is_free[area_inds, thr_inds, taken] = truth.crowd[taken]  # a crowd takes any number
        outcomes[area_inds, thr_inds, det_ind] = np.where(counts[area_inds, taken], TRUE, IGNORED)
        if is_matched[ALL_AREAS, AT_50]:
            gt_inds[det_ind] = chosen[ALL_AREAS, AT_50]
    return Matches(img_ind, bboxes.astype(np.float32), scores[order], labels, outcomes, gt_inds)


def _encoded_masks(pred_instances: Any, img_shape: tuple[int, int]) -> list[dict[str, Any]]:
    if "mask_crops" in pred_instances:
        return [encode_crop(crop, img_shape) for crop in pred_instances["mask_crops"]]
    return [encode_mask(mask) for mask in pred_instances["masks"].cpu().numpy().view(np.uint8)]


def overlaps(
    regions: Regions, gt_regions: Regions, crowd: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each detection that has an IoU of at least 0.5 with some objects, in order.

    Args:
        regions: The detections' boxes (D, 4) as x, y, width and height, or their run lengths.
        gt_regions: Likewise the objects'.
        crowd: (G,) Where true, the intersection is divided by the detection's own area.

    Yields:
        The detection's index, the indices of those objects, and its IoUs with them.
    """
    if len(gt_regions) == 0:
        return
    num_rows = max(IOUS_AT_ONCE // len(gt_regions), 1)
    for start in range(0, len(regions), num_rows):
        ious = rle.iou(regions[start : start + num_rows], gt_regions, crowd.tolist())
        is_near = ious >= IOU_THRS[AT_50]
        for row in np.flatnonzero(is_near.any(axis=1)).tolist():
            near_inds = is_near[row].nonzero()[0]
            yield start + row, near_inds, ious[row, near_inds]


def in_area_ranges(areas: np.ndarray) -> np.ndarray:
    """Whether each of N areas lies in each range (A, N). As in COCO, both ends belong to it."""
    return (areas >= AREA_RANGES[:, :1]) & (areas <= AREA_RANGES[:, 1:])


def as_xywh(bboxes: np.ndarray) -> np.ndarray:
    """From x1, y1, x2, y2 (N, 4) to the boxes that pycocotools takes."""
    bboxes = bboxes.astype(np.float64)
    return np.concatenate([bboxes[:, :2], bboxes[:, 2:] - bboxes[:, :2]], axis=1)
