"""The two kinds of ONNX file: for a photo as it is, and for one that its user has resized.

Each is traced when it is made. Calling it gives an image's detections on ONNX Runtime, as
``Detector`` would with a score of 0, and ``to_bytes`` gives the file.
"""

from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor

from mmdet_ext.apis.export.corner import CornerGraph
from mmdet_ext.apis.export.graphs import graph_of
from mmdet_ext.apis.export.onnx_model import Session, describe, fix_input, trace
from mmdet_ext.apis.export.photo import PhotoGraph
from mmdet_ext.functional.detections import Detections
from mmdet_ext.models.corner import decoding as corner
from mmdet_ext.models.dense import decoding as dense
from mmdet_ext.models.geometry import ImageGeometry
from mmdet_ext.models.unpack import as_detections
from mmdet_ext.predict import Detector

TRACED_SHAPE = (150, 200, 3)  # any will do

PHOTO_USAGE = (
    "An object detector. Input `image`: uint8 (height, width, 3) of any size, in BGR order as "
    "OpenCV reads it. Outputs `boxes` (x1, y1, x2, y2 in the image's pixels), `scores` and "
    "`labels` (indices into the metadata's `classes`), best first. Resizing, the metadata's "
    "`score_threshold` and NMS are inside. The image is predicted whole, and not in tiles."
)
RESIZED_USAGE = (
    "An object detector. Input `image`: float32 (3, height, width), BGR from 0 to 255, after the "
    "metadata's `pipeline`; and `border`, if that pads at the left and the top. Outputs `boxes` "
    "(x1, y1, x2, y2 in the resized image's pixels), `scores` and `labels` (indices into the "
    "metadata's `classes`). Apply the metadata's `nms`, unless it is null, and `score_threshold`."
)


class OnnxResult(NamedTuple):
    detections: Detections  # in the photo's pixels
    network_input: Tensor  # (3, H, W), before it is normalized


class PhotoOnnx:
    """Takes a photo of any size, and gives final boxes in its pixels."""

    pending_nms = None

    def __init__(self, detector: Detector, score: float) -> None:
        self.score = score
        graph = PhotoGraph(graph_of(detector.model), detector.whole_images.steps.transforms)
        # For the check, the threshold is an input, and the resized image an output, until the end.
        inputs = self._inputs(np.zeros(TRACED_SHAPE, np.uint8))
        self.model = trace(graph, inputs, height_axis=0, extra_output="network_input")
        describe(self.model, PHOTO_USAGE, _metadata(detector, score) | dict(nms=None))
        self._session = Session(self.model)

    def __call__(self, pixels: np.ndarray) -> OnnxResult:
        *dets, network_input = self._session(self._inputs(pixels))
        return OnnxResult(Detections._make(dets), network_input)

    def to_bytes(self) -> bytes:
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        del model.graph.output[-1]
        fix_input(model, "score_threshold", np.array(self.score, np.float32))
        return model.SerializeToString()

    @staticmethod
    def _inputs(pixels: np.ndarray) -> dict[str, Tensor]:
        return dict(image=torch.from_numpy(pixels), score_threshold=torch.tensor(0.0))


class ResizedOnnx:
    """Takes what the test pipeline gives. Rescaling, the threshold and soft-NMS stay outside."""

    def __init__(self, detector: Detector, score: float) -> None:
        self.whole_images = detector.whole_images
        self.graph = graph = graph_of(detector.model)
        self.pending_nms = None if graph.suppresses else graph.nms.get("type", "NMS")
        packed = self._packed(np.zeros(TRACED_SHAPE, np.uint8))
        self.model = trace(graph, self._inputs(packed), height_axis=1)
        nms = None if graph.suppresses else dict(graph.nms, max_per_img=graph.max_per_img)
        pipeline = [repr(step) for step in detector.whole_images.steps.transforms]
        metadata = _metadata(detector, score) | dict(nms=nms, pipeline=pipeline)
        describe(self.model, RESIZED_USAGE, metadata)
        self._session = Session(self.model)

    def __call__(self, pixels: np.ndarray) -> OnnxResult:
        graph = self.graph
        packed = self._packed(pixels)
        dets = Detections._make(self._session(self._inputs(packed)))

        image = packed["inputs"]
        img_meta = dict(packed["data_samples"].metainfo, batch_input_shape=image.shape[1:])
        with_nms = not graph.suppresses
        if isinstance(graph, CornerGraph):
            geometry = ImageGeometry.from_meta(img_meta, image[None])
            found = corner.post_process(dets, geometry, graph.cfg, rescale=True, with_nms=with_nms)
        else:
            cfg = dict(nms=graph.nms or None, max_per_img=graph.max_per_img)
            found = dense.post_process(
                dets, img_meta, cfg, clip_border=False, rescale=True, with_nms=with_nms
            )
        return OnnxResult(as_detections(found), image)

    def to_bytes(self) -> bytes:
        return self.model.SerializeToString()

    def _packed(self, pixels: np.ndarray) -> dict[str, Any]:
        return self.whole_images.pack(self.whole_images.transform(pixels))

    @staticmethod
    def _inputs(packed: dict[str, Any]) -> dict[str, Tensor]:
        inputs = dict(image=packed["inputs"].float())
        border = packed["data_samples"].get("border")
        if border is not None:
            top, _, left, _ = border
            inputs["border"] = torch.tensor([left, top]).float()
        return inputs


def _metadata(detector: Detector, score: float) -> dict[str, object]:
    return dict(
        classes=detector.classes,
        score_threshold=score,
        input_size=detector.trained.input_size,
        train_image_size=detector.trained.train_image_size,
    )
