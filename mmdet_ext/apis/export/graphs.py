"""Detectors as modules that can be traced.

The heads' own prediction branches on how many entries pass a threshold, which a trace would freeze.
These keep a fixed number of candidates, give the unwanted ones the score 0, and drop them last.
"""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn

from mmdet_ext.errors import UserError
from mmdet_ext.functional.corner.matching import could_pair
from mmdet_ext.functional.dense.maps import by_prior
from mmdet_ext.functional.dense.pyramid import Places
from mmdet_ext.functional.detections import Detections
from mmdet_ext.functional.nms import set_classes_apart
from mmdet_ext.models import CentripetalHead
from mmdet_ext.models.corner.decoding import find_corners
from mmdet_ext.models.corner.settings import Decoding
from mmdet_ext.models.dense import parts
from mmdet_ext.models.dense.core import DenseCore
from mmdet_ext.models.frame import Frame
from mmdet_ext.models.nms import COMMON, COVERED


class ExportError(UserError):
    """A model that cannot be exported, or whose export gives other detections."""


class Graph(nn.Module):
    """From one image (3, H, W), as the test pipeline leaves it, to detections in its pixels."""

    nms: Mapping[str, Any]
    limit: int

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model: Any = model

    @property
    def suppresses(self) -> bool:
        """Whether NMS is inside. ONNX has an operator for the hard kind alone."""
        plain = COMMON | COVERED["nms"]
        return bool(self.nms) and self.nms.get("type", "nms") == "nms" and set(self.nms) <= plain

    def candidates(self, batch: Tensor, size: Tensor, border: Tensor) -> Detections:
        raise NotImplementedError

    def forward(self, image: Tensor, border: Tensor | None = None) -> tuple[Tensor, ...]:
        size = _extent(image)
        found = self.candidates(self._as_batch(image), size, size * 0 if border is None else border)
        if self.suppresses:
            boxes = found.bboxes
            if not self.nms.get("class_agnostic"):
                boxes = set_classes_apart(boxes, found.labels)
            kept = torchvision.ops.nms(boxes, found.scores, self.nms["iou_threshold"])
            found = found.take(kept[: self.limit] if self.limit > 0 else kept)
        return tuple(found.take((found.scores > 0).nonzero()[:, 0]))

    def _as_batch(self, image: Tensor) -> Tensor:
        settings = self.model.data_preprocessor
        if settings._channel_conversion:
            image = image[[2, 1, 0]]
        if settings._enable_normalize:
            image = (image - settings.mean) / settings.std
        step = settings.pad_size_divisor
        down, right = ((step - side % step) % step for side in image.shape[1:])
        return F.pad(image, (0, right, 0, down), value=settings.pad_value)[None]


def _extent(maps: Tensor) -> Tensor:
    """The width and the height, which a trace reads anew for each input."""
    return torch.stack([torch.as_tensor(side) for side in (maps.size(-1), maps.size(-2))]).float()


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


class CornerGraph(Graph):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.settings = Decoding.read(model.bbox_head.test_cfg)
        self.nms, self.limit = self.settings.nms or {}, self.settings.max_per_img

    def candidates(self, batch: Tensor, size: Tensor, border: Tensor) -> Detections:
        head, settings = self.model.bbox_head, self.settings
        maps = head.keypoint_maps(self.model.extract_feat(batch), -1)
        frame = Frame(_extent(batch) / _extent(maps["tl"].heat), border, torch.ones(2), size)
        corners = find_corners(maps, [frame], head.grouping, settings)[0]
        count = len(corners["tl"].score)
        every = torch.arange(count * count)
        first, second = corners["tl"].at(every // count), corners["br"].at(every % count)
        accepted, scores = head.grouping.judge(first, second, corners.get("ct"), settings)
        possible = could_pair(corners["tl"], corners["br"], slice(None)).flatten()
        scores = torch.where(possible & accepted & (scores > settings.least_score), scores, 0)
        pairs = Detections(torch.cat([first.place, second.place]).T, scores, first.label)
        return pairs.take(scores.topk(min(settings.max_pairs, len(every))).indices)


def graph_of(model: Any) -> Graph:
    head = getattr(model, "bbox_head", None)
    if not isinstance(head, DenseCore | CentripetalHead):
        raise ExportError(
            f"Only mmdet_ext's RetinaNet, FCOS, ATSS and CentripetalNet heads can be exported, "
            f"not {type(head or model).__module__}.{type(head or model).__name__}."
        )
    head.require_whole_weights()
    return (DenseGraph if isinstance(head, DenseCore) else CornerGraph)(model).eval()
