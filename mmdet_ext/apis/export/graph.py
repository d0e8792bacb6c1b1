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
from mmdet_ext.functional.detections import Detections
from mmdet_ext.functional.nms import set_classes_apart
from mmdet_ext.models.nms import known_nms_type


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
        return known_nms_type(self.nms) == "nms"

    def candidates(self, batch: Tensor, size: Tensor, border: Tensor) -> Detections:
        raise NotImplementedError

    def forward(self, image: Tensor, border: Tensor | None = None) -> tuple[Tensor, ...]:
        size = spatial_size(image)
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


def spatial_size(maps: Tensor) -> Tensor:
    """The width and the height, which a trace reads anew for each input."""
    return torch.stack([torch.as_tensor(side) for side in (maps.size(-1), maps.size(-2))]).float()
