"""Writing a graph as ONNX, and running that."""

import inspect
import io
import json
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

OPSET = 17
OUTPUTS = {
    "boxes": "float32 (found, 4): x1, y1, x2, y2",
    "scores": "float32 (found,)",
    "labels": "int64 (found,): indices into the metadata's classes",
}

# A standard operator that torch's exporter does not map.
torch.onnx.register_custom_op_symbolic("aten::sinh", lambda graph, x: graph.op("Sinh", x), OPSET)


def trace(
    graph: nn.Module,
    inputs: Mapping[str, Tensor],
    height_axis: int,
    extra_output: str | None = None,
) -> onnx.ModelProto:
    """Trace a graph whose input ``image`` may have any height, and any width on the next axis."""
    dynamic_axes = {name: {0: "found"} for name in OUTPUTS}
    dynamic_axes["image"] = {height_axis: "height", height_axis + 1: "width"}
    output_names = list(OUTPUTS)
    if extra_output is not None:  # an image (3, H, W)
        output_names.append(extra_output)
        dynamic_axes[extra_output] = {1: "input_height", 2: "input_width"}
    # The tracer is the one exporter that every supported torch has.
    has_dynamo = "dynamo" in inspect.signature(torch.onnx.export).parameters
    use_tracer: dict[str, Any] = dict(dynamo=False) if has_dynamo else {}
    file: Any = io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            graph.eval(),
            tuple(inputs.values()),
            file,
            input_names=list(inputs),
            output_names=output_names,
            dynamic_axes=dynamic_axes,
            opset_version=OPSET,
            **use_tracer,
        )
    model = onnx.load_from_string(file.getvalue())
    for output in model.graph.output:
        output.doc_string = OUTPUTS.get(output.name, "")
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 4  # which the tracer loses
    return model


def describe(model: onnx.ModelProto, usage: str, metadata: Mapping[str, object]) -> None:
    """Store how to use the model: in words, and each item of the metadata as JSON."""
    model.doc_string = model.graph.doc_string = usage
    properties = {key: json.dumps(value) for key, value in {**metadata, "usage": usage}.items()}
    onnx.helper.set_model_props(model, properties)


def fix_input(model: onnx.ModelProto, name: str, value: np.ndarray) -> None:
    """Turn an input into a constant."""
    model.graph.input.remove(next(one for one in model.graph.input if one.name == name))
    model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))


class Session:
    """Runs a model on ONNX Runtime's CPU provider."""

    def __init__(self, model: onnx.ModelProto) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch runs next
        self._session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )

    def __call__(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        arrays = {name: value.numpy() for name, value in inputs.items()}
        return [torch.from_numpy(output) for output in self._session.run(None, arrays)]
