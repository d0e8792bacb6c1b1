"""The graph of RetinaNet, FCOS and ATSS."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmdet_ext.apis.export.graph import ExportError, Graph
from mmdet_ext.functional.dense.maps import by_prior
from mmdet_ext.functional.dense.pyramid import Places
from mmdet_ext.functional.detections import Detections
from mmdet_ext.models.dense import parts


class DenseGraph(Graph):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        head, cfg = model.bbox_head, model.bbox_head.test_cfg
        self.nms, self.limit = cfg["nms"] or {}, cfg["max_per_img"]
        self.lattice, self.regression = parts.lattice_of(head.prior_generator), head.regression()
        if not head.predicts_on_core():
            raise ExportError(
                f"{type(head).__name__} can be exported with a sigmoid loss, and with the priors "
                "and coders that mmdet_ext decodes itself."
            )
        if cfg.get("nms_pre", -1) < 1:
            raise ExportError("To export, set test_cfg.nms_pre to a limit, such as 1000.")

    def candidates(self, batch: Tensor, size: Tensor, border: Tensor) -> Detections:
        head = self.model.bbox_head
        levels = enumerate(zip(*head(self.model.extract_feat(batch)), strict=True))
        found = (self._level(level, *maps) for level, maps in levels)
        boxes, scores, labels = map(torch.cat, zip(*found, strict=True))
        if head.bbox_coder.clip_border:
            boxes = boxes.clamp_min(0).minimum(size.repeat(2))
        if (least := head.test_cfg.get("min_bbox_size", -1)) >= 0:
            scores = scores * (boxes[:, 2:] - boxes[:, :2] > least).all(1)
        return Detections(boxes, scores, labels)

    def _level(
        self, level: int, logits: Tensor, code: Tensor, centerness: Tensor | None = None
    ) -> Detections:
        assert self.lattice is not None
        head = self.model.bbox_head
        classes, anchors, k = head.cls_out_channels, head.num_base_priors, head.test_cfg["nms_pre"]
        entries = by_prior(logits, classes).flatten().sigmoid()
        scores, index = F.pad(entries, (0, k)).topk(k)  # a small level has fewer than k
        scores, index = scores * (scores > head.test_cfg.get("score_thr", 0)), index * (scores > 0)
        prior = index // classes
        if centerness is not None:
            scores = scores * by_prior(centerness, 1).flatten()[prior].sigmoid()
        first, stride = self.lattice.first_cell[level], torch.tensor(self.lattice.strides[level])
        # A pyramid's priors would fix the size of the input.
        cell, width = prior // anchors, logits.size(3)
        move = torch.stack([cell % width, cell // width], 1) * stride
        priors = first[prior % anchors] + move.repeat(1, 2)
        boxes = self.regression.decode(Places(priors, stride[None]), by_prior(code, 4)[0][prior])
        return Detections(boxes, scores, index % classes)
