"""The graph of RetinaNet, FCOS and ATSS."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmdet_ext.apis.export.graph import ExportError, Graph, spatial_size
from mmdet_ext.functional.dense.entries import Entries
from mmdet_ext.functional.dense.maps import flatten_level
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

    def candidates(self, image: Tensor, border: Tensor, scale_factor: Tensor) -> Detections:
        head = self.model.bbox_head
        batch = self._preprocess(image)
        cls_scores, bbox_preds, *others = head(self.model.extract_feat(batch))
        centernesses = others[0] if others else None
        # The head's cached pyramid would fix the size of the input.
        featmap_sizes = [cls_score.shape[2:] for cls_score in cls_scores]
        priors = torch.cat(head.prior_box_generator.grid_priors(featmap_sizes, device=batch.device))
        entries = self._best_entries(cls_scores)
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

    def _best_entries(self, cls_scores: Sequence[Tensor]) -> Entries:
        """Exactly ``nms_pre`` entries of each level; those that fill up a small one score 0."""
        head = self.model.bbox_head
        num_classes = head.cls_out_channels
        nms_pre = head.test_cfg["nms_pre"]
        parts = []
        level_start = 0
        for cls_score in cls_scores:
            level = flatten_level(cls_score, num_classes)
            logits, inds = F.pad(level.flatten(), (0, nms_pre), value=-torch.inf).topk(nms_pre)
            inds = torch.where(logits > -torch.inf, inds, 0)
            prior_inds = level_start + inds // num_classes
            parts.append(Entries(torch.zeros_like(inds), prior_inds, inds % num_classes, logits))
            level_start = level_start + level.size(1)
        return Entries.concat(parts)
