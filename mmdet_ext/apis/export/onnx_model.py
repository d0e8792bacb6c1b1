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
from mmdet_ext.models.corner import decoding as corner
from mmdet_ext.models.dense import decoding as dense
from mmdet_ext.models.geometry import ImageGeometry

OPSET = 17
OUTPUTS = ("boxes", "scores", "labels")

# A standard operator that torch's exporter does not map.
torch.onnx.register_custom_op_symbolic("aten::sinh", lambda graph, x: graph.op("Sinh", x), OPSET)


def inputs_of(packed: dict[str, Any]) -> dict[str, Tensor]:
    """The graph's inputs, from what a test pipeline gives."""
    inputs = dict(image=packed["inputs"].float())
    border = packed["data_samples"].get("border")
    if border is not None:
        top, _, left, _ = border
        inputs["border"] = torch.tensor([left, top]).float()
    return inputs


def to_onnx(graph: Graph, packed: dict[str, Any], classes: Sequence[str]) -> bytes:
    """The model, traced on one image."""
    inputs = inputs_of(packed)
    dynamic_axes = {name: {0: "found"} for name in OUTPUTS}
    dynamic_axes["image"] = {1: "height", 2: "width"}
    # The tracer is the one exporter that every supported torch has.
    has_dynamo = "dynamo" in inspect.signature(torch.onnx.export).parameters
    use_tracer: dict[str, Any] = dict(dynamo=False) if has_dynamo else {}
    file: Any = io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            graph,
            tuple(inputs.values()),
            file,
            input_names=list(inputs),
            output_names=list(OUTPUTS),
            dynamic_axes=dynamic_axes,
            opset_version=OPSET,
            **use_tracer,
        )
    model = onnx.load_from_string(file.getvalue())
    nms_outside = None if graph.suppresses else dict(graph.nms, max_per_img=graph.max_per_img)
    metadata = dict(classes=json.dumps(classes), nms=json.dumps(nms_outside))
    onnx.helper.set_model_props(model, metadata)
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
        graph = self.graph
        inputs = {name: value.numpy() for name, value in inputs_of(packed).items()}
        outputs = self.session.run(OUTPUTS, inputs)
        dets = Detections._make(torch.from_numpy(output) for output in outputs)

        image = packed["inputs"]
        img_meta = dict(packed["data_samples"].metainfo, batch_input_shape=image.shape[1:])
        with_nms = not graph.suppresses
        if isinstance(graph, CornerGraph):
            geometry = ImageGeometry.from_meta(img_meta, image[None])
            return corner.post_process(dets, geometry, graph.cfg, rescale=True, with_nms=with_nms)
        cfg = dict(nms=graph.nms or None, max_per_img=graph.max_per_img)
        return dense.post_process(
            dets, img_meta, cfg, clip_border=False, rescale=True, with_nms=with_nms
        )
