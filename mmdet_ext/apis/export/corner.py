"""The graph of CentripetalNet."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmdet_ext.apis.export.graph import ExportError, Graph, spatial_size
from mmdet_ext.functional.corner.keypoints import BR, CT, TL
from mmdet_ext.functional.corner.matching import REJECTED, can_pair, pairs_to_detections
from mmdet_ext.functional.detections import Detections
from mmdet_ext.models.corner.decoding import find_keypoints
from mmdet_ext.models.corner.settings import DecodeConfig
from mmdet_ext.models.geometry import ImageGeometry


class CornerGraph(Graph):
    """The head's own decoding, but all pairs of corners are scored, so that shapes are fixed."""

    clips_after_nms = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if replaced := model.bbox_head.replaced_predict_step():
            raise ExportError(f"This head cannot be exported: the graph would skip {replaced}.")
        self.cfg = DecodeConfig.from_test_cfg(model.bbox_head.test_cfg)
        self.nms = self.cfg.nms or {}
        self.max_per_img = self.cfg.max_per_img
        self.min_score = self.cfg.min_score
        self.box_voting = self.cfg.box_voting

    def candidates(self, image: Tensor, border: Tensor, scale_factor: Tensor) -> Detections:
        head = self.model.bbox_head
        batch = self._preprocess(image)
        outputs = head.forward_sparse(self.model.extract_feat(batch))
        for output in outputs.values():
            output.heat_logits = _with_at_least(output.heat_logits, self.cfg.corner_topk)
        geometry = ImageGeometry(
            stride=spatial_size(batch) / spatial_size(outputs[TL].heat_logits),
            border=border,
            scale_factor=scale_factor,
            ori_size=spatial_size(image) / scale_factor,
        )
        (keypoints,) = find_keypoints(outputs, [geometry], head.grouping, self.cfg)
        tl = keypoints[TL]
        br = keypoints[BR]

        num_corners = len(tl.scores)
        pair_inds = torch.arange(num_corners * num_corners)
        pairs = pairs_to_detections(
            tl.take(pair_inds // num_corners),
            br.take(pair_inds % num_corners),
            partial(head.grouping.score_pairs, centers=keypoints.get(CT), cfg=self.cfg),
        )
        is_box = can_pair(tl, br).flatten() & (pairs.scores > head.min_pair_score(self.cfg))
        pairs = pairs._replace(scores=torch.where(is_box, pairs.scores, REJECTED))
        pairs = pairs.take(pairs.scores.topk(min(self.cfg.max_pairs, len(pair_inds))).indices)
        (dets,) = head.classify_pairs(outputs, [pairs], [geometry])
        return dets


def _with_at_least(heat_logits: Tensor, num_entries: int) -> Tensor:
    """Add classes without peaks to a heatmap that is too small, since TopK's count is fixed."""
    _, num_classes, height, width = heat_logits.shape
    num_cells = torch.as_tensor(height * width)
    num_added: Any = ((num_entries + num_cells - 1) // num_cells - num_classes).clamp_min(0)
    return F.pad(heat_logits, (0, 0, 0, 0, 0, num_added), value=-torch.inf)
