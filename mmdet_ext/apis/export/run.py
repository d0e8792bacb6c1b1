"""Exporting a run as ONNX, checked against torch on real images."""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from mmdet_ext.apis.configs import build_records
from mmdet_ext.apis.export.graph import ExportError
from mmdet_ext.apis.export.graphs import graph_of
from mmdet_ext.apis.export.onnx_model import OnnxModel, to_onnx
from mmdet_ext.functional.detections import SAME_PIXELS, SAME_SCORE, disagreements
from mmdet_ext.models.unpack import as_detections
from mmdet_ext.predict import Detector, image_files

NUM_VAL_IMAGES = 20
TOLERATED_SHARE = 0.02  # of the detections: rounding tips some over a threshold or a limit


class ExportCheck(NamedTuple):
    """How ONNX Runtime compared with torch."""

    num_images: int
    num_detections: int  # of the engine that has more
    num_differing: int
    onnx_seconds: float  # the median for an image
    torch_seconds: float

    def passes(self) -> bool:
        if self.num_differing == 0:
            return True
        num_tolerated = max(1, TOLERATED_SHARE * self.num_detections)
        return self.num_differing <= num_tolerated and self.num_differing < self.num_detections

    def describe(self) -> str:
        if self.num_detections == 0:
            return (
                f"Neither torch nor ONNX Runtime detects anything in the {self.num_images} images, "
                "so nothing was compared. To check the export, give images in which the model "
                "finds objects."
            )
        return (
            f"On {self.num_images} images, {self.num_differing} of {self.num_detections:,} "
            f"detections differ from torch's by more than {SAME_PIXELS} pixels or {SAME_SCORE} "
            "in score."
        )


class Export(NamedTuple):
    onnx_bytes: bytes
    check: ExportCheck
    omits_mask_head: bool
    pending_nms: str | None  # the type of NMS that its boxes still need


@torch.no_grad()
def export_run(run: str | Path, images: Sequence[str] = ()) -> Export:
    """Convert a run's best checkpoint to ONNX, and check the result on the CPU.

    Args:
        run: The run's folder.
        images: The files or folders to check on. By default, the first of the run's val images.

    Returns:
        The content of the ONNX file, and what is to be said of it. Nothing is written.

    Raises:
        ExportError: If the model cannot be exported, or ONNX Runtime disagrees with torch.
    """
    detector = Detector(run, device="cpu")
    files = image_files(images) if images else _val_images(detector)
    if not files:
        raise ExportError(f"There are no images in {', '.join(images) or 'the val split'}.")
    has_mask_head = getattr(detector.model, "mask_head", None) is not None
    if has_mask_head:
        detector.model.mask_head = None
    graph = graph_of(detector.model)
    onnx_bytes = to_onnx(graph, detector.prepare(files[0]), detector.classes)
    check = _check(OnnxModel(graph, onnx_bytes), detector, files)
    if not check.passes():
        raise ExportError(f"Nothing was written: ONNX Runtime disagrees. {check.describe()}")
    pending_nms = None if graph.suppresses else graph.nms.get("type", "NMS")
    return Export(onnx_bytes, check, omits_mask_head=has_mask_head, pending_nms=pending_nms)


def _val_images(detector: Detector) -> list[str]:
    dataset = build_records(detector.model.cfg.test_dataloader)
    num_images = min(NUM_VAL_IMAGES, len(dataset))
    return [dataset.get_data_info(ind)["img_path"] for ind in range(num_images)]


def _check(onnx_model: OnnxModel, detector: Detector, files: Sequence[str]) -> ExportCheck:
    num_detections = 0
    num_differing = 0
    onnx_seconds = []
    torch_seconds = []
    for file in files:
        packed = detector.prepare(file)
        batch = {key: [value] for key, value in packed.items()}

        start = time.perf_counter()
        onnx_dets = as_detections(onnx_model(packed))
        onnx_seconds.append(time.perf_counter() - start)

        start = time.perf_counter()
        torch_dets = as_detections(detector.model.test_step(batch)[0].pred_instances)
        torch_seconds.append(time.perf_counter() - start)

        num_detections += max(len(onnx_dets.scores), len(torch_dets.scores))
        num_differing += disagreements(onnx_dets, torch_dets)
    return ExportCheck(
        num_images=len(files),
        num_detections=num_detections,
        num_differing=num_differing,
        onnx_seconds=statistics.median(onnx_seconds),
        torch_seconds=statistics.median(torch_seconds),
    )
