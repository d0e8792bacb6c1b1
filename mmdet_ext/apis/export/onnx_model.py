"""Writing a detector as ONNX, and running that beside torch."""

import inspect
import io
import json
import warnings
from collections.abc import Sequence
from typing import Any

import onnx
import onnxruntime
import torch
from mmengine.structures import InstanceData
from torch import Tensor

from mmdet_ext.apis.export.corner import CornerGraph
from mmdet_ext.apis.export.graph import Graph
from mmdet_ext.functional.detections import Detections
from mmdet_ext.models.corner.decoding import post_process
from mmdet_ext.models.geometry import ImageGeometry
from mmdet_ext.models.nms import suppress

OPSET = 17
OUTPUTS = ("boxes", "scores", "labels")

# A standard operator that torch's exporter does not map.
torch.onnx.register_custom_op_symbolic("aten::sinh", lambda graph, x: graph.op("Sinh", x), OPSET)


def inputs_of(packed: dict[str, Any]) -> dict[str, Tensor]:
    """The graph's inputs, from what a test pipeline gives."""
    inputs = dict(image=packed["inputs"].float())
    if (border := packed["data_samples"].get("border")) is not None:
        inputs["border"] = torch.tensor([border[2], border[0]]).float()
    return inputs


def to_onnx(graph: Graph, packed: dict[str, Any], classes: Sequence[str]) -> bytes:
    """The model, traced on one image."""
    inputs, file = inputs_of(packed), io.BytesIO()
    axes = {"image": {1: "height", 2: "width"}} | {name: {0: "found"} for name in OUTPUTS}
    # The tracer is the one exporter that every supported torch has.
    newer = "dynamo" in inspect.signature(torch.onnx.export).parameters
    options: dict[str, Any] = dict(dynamo=False) if newer else {}
    options |= dict(input_names=list(inputs), output_names=list(OUTPUTS), dynamic_axes=axes)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(graph, tuple(inputs.values()), file, opset_version=OPSET, **options)  # type: ignore[arg-type]
    model = onnx.load_from_string(file.getvalue())
    left = None if graph.suppresses else dict(graph.nms, max_per_img=graph.limit)
    onnx.helper.set_model_props(model, dict(classes=json.dumps(classes), nms=json.dumps(left)))
    return model.SerializeToString()


class OnnxModel:
    """Runs an exported graph on ONNX Runtime, and then what stays outside it."""

    def __init__(self, graph: Graph, model: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch runs next
        self.graph = graph
        self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def __call__(self, packed: dict[str, Any]) -> InstanceData:
        """The detections in the original image's pixels."""
        inputs = {name: value.numpy() for name, value in inputs_of(packed).items()}
        found = Detections(*map(torch.from_numpy, self.session.run(OUTPUTS, inputs)))
        graph, shape = self.graph, packed["inputs"].shape[1:]
        meta = dict(packed["data_samples"].metainfo, batch_input_shape=shape)
        geometry = ImageGeometry.from_meta(meta, packed["inputs"][None])
        if isinstance(graph, CornerGraph):
            return post_process(
                found, geometry, graph.cfg, rescale=True, with_nms=not graph.suppresses
            )
        boxes, scores, labels = found
        if not graph.suppresses:
            keep, scores = suppress(*found, graph.nms or None, graph.limit)
            boxes, labels = boxes[keep], labels[keep]
        return InstanceData(bboxes=geometry.bboxes_to_original(boxes), scores=scores, labels=labels)
