"""`mmdet-ext export`: a run as ONNX, checked against torch on its own val images."""

import statistics
import time
from typing import Any

import torch

from mmdet_ext.apis.configs import build_records
from mmdet_ext.apis.export.graphs import ExportError, graph_of
from mmdet_ext.cli.console import console, unused_path
from mmdet_ext.functional.detections import SAME_PIXELS, SAME_SCORE, disagreements
from mmdet_ext.models.unpack import as_detections
from mmdet_ext.predict import Detector, image_files

IMAGES = 20
TOLERATED = 0.02  # of the detections: rounding tips some over a threshold or a limit


def _val_images(config: Any) -> list[str]:
    dataset = build_records(config.test_dataloader)
    return [dataset.get_data_info(i)["img_path"] for i in range(min(IMAGES, len(dataset)))]


@torch.no_grad()
def export(run: str, images: list[str]) -> None:
    try:
        from mmdet_ext.apis.export.onnx_model import OnnxModel, to_onnx
    except ModuleNotFoundError as error:
        raise ExportError(f"{error}. Run: pip install onnx onnxruntime") from None
    detector = Detector(run, device="cpu")
    model, files = detector.model, image_files(images) or _val_images(detector.model.cfg)
    if getattr(model, "mask_head", None) is not None:
        console.print("Note: the export has boxes, but not the mask head.", style="yellow")
        model.mask_head = None
    graph = graph_of(model)
    exported = to_onnx(graph, detector.prepare(files[0]), detector.classes)
    onnx_model = OnnxModel(graph, exported)

    def torch_model(packed: dict[str, Any]) -> Any:
        return model.test_step({key: [value] for key, value in packed.items()})[0].pred_instances

    total = differing = 0
    seconds: dict[Any, list[float]] = {onnx_model: [], torch_model: []}
    for file in files:
        packed, results = detector.prepare(file), []
        for engine, times in seconds.items():
            start = time.perf_counter()
            found = engine(packed)
            times.append(time.perf_counter() - start)
            results.append(as_detections(found))
        total, differing = total + len(results[1].scores), differing + disagreements(*results)
    finding = (
        f"On {len(files)} images, {differing} of {total:,} detections differ from torch's by more "
        f"than {SAME_PIXELS} pixels or {SAME_SCORE} in score."
    )
    if differing > max(1, TOLERATED * total):
        raise ExportError(f"Nothing was written: ONNX Runtime disagrees. {finding}")
    target = unused_path(run, "model", ".onnx")
    target.write_bytes(exported)
    ours, theirs = (1000 * statistics.median(times) for times in seconds.values())
    console.print(finding)
    console.print(f"An image takes {ours:.1f} ms on ONNX Runtime, {theirs:.1f} ms on torch (CPU).")
    outside = "" if graph.suppresses else f"; its boxes still need {graph.nms.get('type', 'NMS')}"
    console.print(f"Wrote {target}{outside}")
