"""Flip and multi-scale test."""

from collections.abc import Mapping
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import bbox_flip
from mmengine.model import BaseTTAModel
from mmengine.structures import InstanceData
from torch import Tensor

from mmdet_ext.functional.masks import blank_masks, box_window
from mmdet_ext.models.nms import suppress

FLIPPED_AXES = {"horizontal": [1], "vertical": [0], "diagonal": [0, 1]}


@MODELS.register_module(force=True)
class FlipScaleTTAModel(BaseTTAModel):
    """Takes ``DetTTAModel``'s arguments, also merges masks, and needs no compiled mmcv op."""

    def __init__(self, tta_cfg: Mapping[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.tta_cfg = tta_cfg

    def merge_preds(self, data_samples_list: list[SampleList]) -> SampleList:
        return [self._merge(views) for views in data_samples_list]

    def _merge(self, views: SampleList) -> DetDataSample:
        boxes = torch.cat([_unflipped_boxes(view) for view in views])
        scores = torch.cat([view.pred_instances.scores for view in views])
        labels = torch.cat([view.pred_instances.labels for view in views])
        nms, limit = self.tta_cfg["nms"], self.tta_cfg["max_per_img"]
        keep, scores = suppress(boxes, scores, labels, nms, limit)
        merged = InstanceData(bboxes=boxes[keep], scores=scores, labels=labels[keep])
        if "masks" in views[0].pred_instances:
            merged.masks = _unflipped_masks(views, keep.tolist(), merged.bboxes)
        views[0].pred_instances = merged
        return views[0]


def _unflipped_boxes(view: DetDataSample) -> Tensor:
    if tuple(view.img_shape[:2]) != tuple(view.ori_shape[:2]) and not (
        "scale_factor" in view or _only_padded(view)
    ):
        raise ValueError(
            f"A view of {view.get('img_path')} was resized from {view.ori_shape}, but does not say "
            "by how much. Add 'scale_factor' to the meta_keys of PackDetInputs in tta_pipeline."
        )
    boxes = view.pred_instances.bboxes
    return bbox_flip(boxes, view.ori_shape, view.flip_direction) if view.get("flip") else boxes


def _unflipped_masks(views: SampleList, keep: list[int], boxes: Tensor) -> Tensor:
    """Each kept detection's mask from its own view, copied within its box alone."""
    shape = tuple(views[0].ori_shape[:2])
    sources = [(view, mask) for view in views for mask in view.pred_instances.masks]
    masks = blank_masks(len(keep), shape, boxes.device)
    for target, index, box in zip(masks, keep, boxes.tolist(), strict=True):
        view, mask = sources[index]
        window = box_window(box, shape)
        target[window] = mask.flip(FLIPPED_AXES[view.flip_direction] if view.get("flip") else [])[
            window
        ]
    return masks


def _only_padded(view: DetDataSample) -> bool:
    top, bottom, left, right = view.get("border", (0, 0, 0, 0))
    height, width = view.ori_shape[:2]
    return max(abs(bottom - top - height), abs(right - left - width)) <= 1
