"""NMS as mmdet's configs describe it."""

from collections.abc import Mapping
from typing import Any

import torch
from mmcv.ops import batched_nms
from torch import Tensor

from mmdet_ext.functional.nms import hard_nms, set_classes_apart, soft_decay, soft_nms

COVERED = {
    "nms": {"iou_threshold"},
    "soft_nms": {"iou_threshold", "method", "sigma", "min_score"},
}
COMMON = {"type", "class_agnostic", "split_thr"}  # split_thr changes only how mmcv gets there


def suppress(
    boxes: Tensor, scores: Tensor, labels: Tensor, nms: Mapping[str, Any] | None, limit: int
) -> tuple[Tensor, Tensor]:
    """The indices and scores of the best ``limit`` boxes that remain; all if it is negative."""
    boxes, scores = boxes.float(), scores.float()
    limit = len(scores) if limit < 0 else limit
    if not len(scores) or not limit:
        return labels.new_zeros(0, dtype=torch.long), scores[:0]
    kind = nms.get("type", "nms") if nms else None
    if nms is None or kind not in COVERED or set(nms) - COMMON - COVERED[kind]:
        found, keep = batched_nms(boxes, scores, labels, nms)
        return keep[:limit], found[:limit, -1]
    if not nms.get("class_agnostic"):
        boxes = set_classes_apart(boxes, labels)
    if kind == "nms":
        keep = hard_nms(boxes, scores, nms["iou_threshold"], limit)
        return keep, scores[keep]
    method, threshold = nms.get("method", "linear"), nms.get("iou_threshold", 0.3)
    decay = soft_decay(method, threshold, nms.get("sigma", 0.5))
    return soft_nms(boxes, scores, decay, nms.get("min_score", 1e-3), limit)
