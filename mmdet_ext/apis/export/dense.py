"""The graph of RetinaNet, FCOS and ATSS."""

from typing import Any

import torch
from torch import Tensor

from mmdet_ext.apis.export.graph import ExportError, Graph, spatial_size
from mmdet_ext.functional.dense.entries import top_entries
from mmdet_ext.functional.detections import Detections
from mmdet_ext.models.dense.decoding import clip_bboxes, decode_entries, is_large_enough


class DenseGraph(Graph):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        head = model.bbox_head
        cause = head.uncovered_in_prediction()
        if cause is not None:
            raise ExportError(
                f"{type(head).__name__} cannot be exported with {cause}, which only mmdet's own "
                "code decodes."
            )
        if head.test_cfg.get("nms_pre", -1) < 1:
            raise ExportError("To export, set test_cfg.nms_pre to a limit, such as 1000.")
        self.nms = head.test_cfg["nms"] or {}
        self.max_per_img = head.test_cfg["max_per_img"]
        self.box_voting = head.test_cfg.get("box_voting", False)

    def candidates(self, image: Tensor, border: Tensor, scale_factor: Tensor) -> Detections:
        head = self.model.bbox_head
        batch = self._preprocess(image)
        cls_scores, bbox_preds, *others = head(self.model.extract_feat(batch))
        centernesses = others[0] if others else None
        # The head's cached pyramid would fix the size of the input.
        featmap_sizes = [cls_score.shape[2:] for cls_score in cls_scores]
        priors = torch.cat(head.prior_box_generator.grid_priors(featmap_sizes, device=batch.device))
        entries = top_entries(cls_scores, head.num_base_priors, head.test_cfg["nms_pre"])
        bboxes, scores, labels = decode_entries(
            entries, priors, head.num_base_priors, head.regression, bbox_preds, centernesses
        )
        is_wanted = entries.logits.sigmoid() > head.test_cfg.get("score_thr", 0)
        if head.bbox_coder.clip_border:
            bboxes = clip_bboxes(bboxes, spatial_size(image).repeat(2))
        if head.test_cfg.get("min_bbox_size", -1) >= 0:
            ori_bboxes = bboxes / scale_factor.repeat(2)
            is_wanted = is_wanted & is_large_enough(ori_bboxes, head.test_cfg["min_bbox_size"])
        return Detections(bboxes, scores * is_wanted, labels)
