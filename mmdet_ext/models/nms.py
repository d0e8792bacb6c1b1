"""NMS as mmdet's configs describe it."""

from collections.abc import Mapping
from typing import Any

import torch
from mmcv.ops import batched_nms
from mmcv.ops.nms import ext_module as mmcv_kernels  # its nms() costs more than a small NMS
from torch import Tensor

from mmdet_ext.functional.boxes import chunk_slices
from mmdet_ext.functional.detections import Detections
from mmdet_ext.functional.nms import Decay, set_classes_apart, soft_decay, soft_nms
from mmdet_ext.functional.voting import voted_bboxes

NO_LIMIT = -1  # as max_per_img
_COMMON_KEYS = {"type", "class_agnostic", "split_thr"}  # split_thr changes only how mmcv gets there
_KNOWN_KEYS = {
    "nms": _COMMON_KEYS | {"iou_threshold"},
    "soft_nms": _COMMON_KEYS | {"iou_threshold", "method", "sigma", "min_score"},
}


def known_nms_type(nms_cfg: Mapping[str, Any] | None) -> str | None:
    """The config's type, "nms" or "soft_nms", if ours implement all of it; else None."""
    if not nms_cfg:
        return None
    nms_type = nms_cfg.get("type", "nms")
    if nms_type in _KNOWN_KEYS and set(nms_cfg) <= _KNOWN_KEYS[nms_type]:
        return nms_type
    return None


def hard_nms(bboxes: Tensor, scores: Tensor, iou_threshold: float, max_num: int) -> Tensor:
    """The indices of the best ``max_num`` boxes that survive, best first.

    A box's fate depends on better boxes alone, so the rest are looked at only while too few
    of the best survive. That runs on the host, since mmcv may lack its CUDA ops, and torchvision
    takes a second to import.
    """
    order = scores.argsort(descending=True, stable=True)
    sorted_bboxes = bboxes.index_select(0, order).cpu()
    keep = torch.arange(0)
    num_seen = 0
    while len(keep) < max_num and num_seen < len(order):
        end = min(num_seen + max(4 * max_num, num_seen), len(order))
        ranks = torch.cat([keep, torch.arange(num_seen, end)])
        # With ranks for scores, mmcv's sort meets no ties.
        kept = mmcv_kernels.nms(
            sorted_bboxes.index_select(0, ranks), -ranks.float(), iou_threshold, offset=0
        )
        keep = ranks.index_select(0, kept)
        num_seen = end
    return order.index_select(0, keep[:max_num].to(order.device))


def suppress(
    bboxes: Tensor,
    scores: Tensor,
    labels: Tensor,
    nms_cfg: Mapping[str, Any] | None,
    max_per_img: int,
) -> tuple[Tensor, Tensor]:
    """What mmcv's ``batched_nms`` keeps first. A config that we do not know is handed to it.

    Args:
        bboxes: (M, 4).
        scores: (M,).
        labels: (M,).
        nms_cfg: As in mmdet's ``test_cfg.nms``. None only sorts.
        max_per_img: The most boxes to keep, or ``NO_LIMIT``.

    Returns:
        The indices of the kept boxes, best first, and their scores, which soft-NMS has lowered.
    """
    bboxes = bboxes.float()
    scores = scores.float()
    max_num = len(scores) if max_per_img < 0 else max_per_img
    if len(scores) == 0 or max_num == 0:
        return labels.new_zeros(0, dtype=torch.long), scores[:0]

    nms_type = known_nms_type(nms_cfg)
    if nms_cfg is None or nms_type is None:
        dets, keep = batched_nms(bboxes, scores, labels, nms_cfg)
        return keep[:max_num], dets[:max_num, -1]
    if not nms_cfg.get("class_agnostic"):
        bboxes = set_classes_apart(bboxes, labels)
    if nms_type == "nms":
        keep = hard_nms(bboxes, scores, nms_cfg["iou_threshold"], max_num)
        return keep, scores[keep]
    decay, min_score = soft_nms_settings(nms_cfg)
    return soft_nms(bboxes, scores, decay, min_score, max_num)


def require_hard_nms(nms_cfg: Mapping[str, Any] | None) -> None:
    """Box voting compares the kept boxes' scores with the others', which soft-NMS would change."""
    if known_nms_type(nms_cfg) != "nms":
        raise ValueError(
            f"test_cfg.box_voting needs an NMS of the type 'nms', but test_cfg.nms is {nms_cfg}. "
            "Set box_voting=False."
        )


def keep_best(
    candidates: Detections, nms_cfg: Mapping[str, Any] | None, max_per_img: int, box_voting: bool
) -> Detections:
    """The detections that ``suppress`` keeps, with their voted boxes under ``box_voting``."""
    keep, scores = suppress(
        candidates.bboxes, candidates.scores, candidates.labels, nms_cfg, max_per_img
    )
    kept = candidates.take(keep)._replace(scores=scores)
    if not box_voting:
        return kept
    require_hard_nms(nms_cfg)
    bboxes = torch.empty_like(kept.bboxes)
    with torch.autocast(bboxes.device.type, enabled=False):  # it would round the weighted sums
        for rows in chunk_slices(len(keep), len(candidates.scores)):
            chunk = Detections(kept.bboxes[rows], kept.scores[rows], kept.labels[rows])
            bboxes[rows] = voted_bboxes(chunk, candidates)
    return kept._replace(bboxes=bboxes)


def soft_nms_settings(nms_cfg: Mapping[str, Any]) -> tuple[Decay, float]:
    """The decay and the least score, with the defaults of mmcv's ``soft_nms``."""
    decay = soft_decay(
        method=nms_cfg.get("method", "linear"),
        iou_threshold=nms_cfg.get("iou_threshold", 0.3),
        sigma=nms_cfg.get("sigma", 0.5),
    )
    return decay, nms_cfg.get("min_score", 1e-3)
