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
from mmdet_ext.functional.voting import voted_bboxes
from mmdet_ext.models.nms import known_nms_type


class ExportError(UserError):
    """A model that cannot be exported, or whose export gives other detections."""


class Graph(nn.Module):
    """From one image (3, H, W), as the test pipeline leaves it, to detections in its pixels."""

    nms: Mapping[str, Any]
    max_per_img: int
    min_score = 0.0  # a detection must still score above it after soft-NMS
    clips_after_nms = False  # if not, the candidates are clipped
    box_voting = False

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model: Any = model

    @property
    def suppresses(self) -> bool:
        """Whether NMS is inside. ONNX has an operator for the hard kind alone."""
        return known_nms_type(self.nms) == "nms"

    def candidates(self, image: Tensor, border: Tensor, scale_factor: Tensor) -> Detections:
        """A fixed number of detections before NMS, in the image's pixels; unwanted ones score 0.

        Args:
            image: (3, H, W), as the test pipeline leaves it.
            border: The padding that the pipeline has added at the left and at the top.
            scale_factor: By how much it has resized the image, in x and in y.
        """
        raise NotImplementedError

    def forward(self, image: Tensor, border: Tensor | None = None) -> tuple[Tensor, ...]:
        border = torch.zeros(2) if border is None else border
        dets = self.candidates(image, border, scale_factor=torch.ones(2))
        if self.suppresses:
            dets = self.vote(self.hard_nms(dets), dets)
        return tuple(dets.select(dets.scores > 0))

    def hard_nms(self, dets: Detections) -> Detections:
        keep = torchvision.ops.nms(
            self.bboxes_for_nms(dets), dets.scores, self.nms["iou_threshold"]
        )
        return dets.take(keep[: self.max_per_img] if self.max_per_img > 0 else keep)

    def vote(self, kept: Detections, candidates: Detections) -> Detections:
        return kept._replace(bboxes=voted_bboxes(kept, candidates)) if self.box_voting else kept

    def bboxes_for_nms(self, dets: Detections) -> Tensor:
        if self.nms.get("class_agnostic"):
            return dets.bboxes
        return set_classes_apart(dets.bboxes, dets.labels)

    def _preprocess(self, image: Tensor) -> Tensor:
        """What the model's ``DetDataPreprocessor`` does, in steps that follow the input's size."""
        preprocessor = self.model.data_preprocessor
        if preprocessor._channel_conversion:
            image = image[[2, 1, 0]]
        if preprocessor._enable_normalize:
            image = (image - preprocessor.mean) / preprocessor.std
        divisor = preprocessor.pad_size_divisor
        bottom, right = ((divisor - side % divisor) % divisor for side in image.shape[1:])
        return F.pad(image, (0, right, 0, bottom), value=preprocessor.pad_value)[None]


def spatial_size(maps: Tensor) -> Tensor:
    """The width and the height, which a trace reads anew for each input."""
    return torch.stack([torch.as_tensor(side) for side in (maps.size(-1), maps.size(-2))]).float()


def arange(count: Any) -> Tensor:
    """0 to ``count - 1``, for a count in a tensor, which a trace reads anew for each input."""
    return torch.arange(count)
