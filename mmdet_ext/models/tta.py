"""Flip and multi-scale test."""

from collections.abc import Mapping
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import bbox_flip
from mmengine.model import BaseTTAModel
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmdet_ext.functional.masks import blank_masks, box_window
from mmdet_ext.models.nms import suppress

FLIPPED_DIMS = {"horizontal": [1], "vertical": [0], "diagonal": [0, 1]}  # of a mask (H, W)


@MODELS.register_module(force=True)
class FlipScaleTTAModel(BaseTTAModel):
    """mmdet's ``DetTTAModel``, which also merges masks and needs no compiled mmcv op.

    Args:
        tta_cfg: ``nms`` and ``max_per_img``, for the detections of all views together.
        module: The detector, or its config.
        data_preprocessor: As in mmengine's ``BaseTTAModel``.
    """

    def __init__(
        self,
        tta_cfg: Mapping[str, Any],
        module: dict | nn.Module,
        data_preprocessor: dict | nn.Module | None = None,
    ) -> None:
        super().__init__(module=module, data_preprocessor=data_preprocessor)
        self.tta_cfg = tta_cfg

    def merge_preds(self, data_samples_list: list[SampleList]) -> SampleList:
        """Merge each image's views.

        Args:
            data_samples_list: For each image, the predictions of each flipped or resized view.

        Returns:
            For each image, its first view with the merged ``pred_instances``.
        """
        return [self._merge_views(views) for views in data_samples_list]

    def _merge_views(self, views: SampleList) -> DetDataSample:
        for view in views:
            _require_scale_factor(view)
        bboxes = torch.cat([_unflipped_bboxes(view) for view in views])
        scores = torch.cat([view.pred_instances.scores for view in views])
        labels = torch.cat([view.pred_instances.labels for view in views])
        keep, scores = suppress(
            bboxes, scores, labels, self.tta_cfg["nms"], self.tta_cfg["max_per_img"]
        )
        merged = InstanceData(bboxes=bboxes[keep], scores=scores, labels=labels[keep])
        if "masks" in views[0].pred_instances:
            merged.masks = _unflipped_masks(views, keep.tolist(), merged.bboxes)
        views[0].pred_instances = merged
        return views[0]


def _require_scale_factor(view: DetDataSample) -> None:
    """Refuse a resized view without a scale factor, whose boxes would be silently misplaced."""
    ori_h, ori_w = view.ori_shape[:2]
    if "scale_factor" in view or tuple(view.img_shape[:2]) == (ori_h, ori_w):
        return
    top, bottom, left, right = view.get("border", (0, 0, 0, 0))
    is_only_padded = abs(bottom - top - ori_h) <= 1 and abs(right - left - ori_w) <= 1
    if not is_only_padded:
        raise ValueError(
            f"A view of {view.get('img_path')} was resized from {view.ori_shape}, but does not say "
            "by how much. Add 'scale_factor' to the meta_keys of PackDetInputs in tta_pipeline."
        )


def _unflipped_bboxes(view: DetDataSample) -> Tensor:
    bboxes = view.pred_instances.bboxes
    return bbox_flip(bboxes, view.ori_shape, view.flip_direction) if view.get("flip") else bboxes


def _unflipped_masks(views: SampleList, keep: list[int], bboxes: Tensor) -> Tensor:
    """Each kept detection's mask from its own view, copied within its box alone."""
    ori_shape = tuple(views[0].ori_shape[:2])
    views_and_masks = [(view, mask) for view in views for mask in view.pred_instances.masks]
    merged_masks = blank_masks(len(keep), ori_shape, bboxes.device)
    for merged_mask, det_ind, bbox in zip(merged_masks, keep, bboxes.tolist(), strict=True):
        view, mask = views_and_masks[det_ind]
        if view.get("flip"):
            mask = mask.flip(FLIPPED_DIMS[view.flip_direction])
        window = box_window(bbox, ori_shape)
        merged_mask[window] = mask[window]
    return merged_masks
