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

from mmdet_ext.models.nms import suppress


@MODELS.register_module(force=True)
class FlipScaleTTAModel(BaseTTAModel):
    """Takes ``DetTTAModel``'s arguments, and merges the views without mmcv's compiled NMS."""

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


def _only_padded(view: DetDataSample) -> bool:
    top, bottom, left, right = view.get("border", (0, 0, 0, 0))
    height, width = view.ori_shape[:2]
    return max(abs(bottom - top - height), abs(right - left - width)) <= 1
