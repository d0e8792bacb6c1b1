"""The graph of CentripetalNet."""

from typing import Any

import torch
from torch import Tensor

from mmdet_ext.apis.export.graph import Graph, spatial_size
from mmdet_ext.functional.corner.matching import could_pair
from mmdet_ext.functional.detections import Detections
from mmdet_ext.models.corner.decoding import find_corners
from mmdet_ext.models.corner.settings import Decoding
from mmdet_ext.models.frame import Frame


class CornerGraph(Graph):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.settings = Decoding.read(model.bbox_head.test_cfg)
        self.nms, self.limit = self.settings.nms or {}, self.settings.max_per_img

    def candidates(self, batch: Tensor, size: Tensor, border: Tensor) -> Detections:
        head, settings = self.model.bbox_head, self.settings
        maps = head.keypoint_maps(self.model.extract_feat(batch), -1)
        frame = Frame(
            spatial_size(batch) / spatial_size(maps["tl"].heat), border, torch.ones(2), size
        )
        corners = find_corners(maps, [frame], head.grouping, settings)[0]
        count = len(corners["tl"].score)
        every = torch.arange(count * count)
        first, second = corners["tl"].at(every // count), corners["br"].at(every % count)
        accepted, scores = head.grouping.judge(first, second, corners.get("ct"), settings)
        possible = could_pair(corners["tl"], corners["br"], slice(None)).flatten()
        scores = torch.where(possible & accepted & (scores > settings.least_score), scores, 0)
        pairs = Detections(torch.cat([first.place, second.place]).T, scores, first.label)
        return pairs.take(scores.topk(min(settings.max_pairs, len(every))).indices)
