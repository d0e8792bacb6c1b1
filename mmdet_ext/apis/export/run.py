"""Exporting a run as ONNX, checked against torch on real images."""

import statistics
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import mmcv
import numpy as np
import torch
from torch import Tensor

from mmdet_ext.apis.configs import val_images
from mmdet_ext.apis.export.graph import ExportError
from mmdet_ext.apis.export.interfaces import PhotoOnnx, ResizedOnnx
from mmdet_ext.apis.export.pipeline import WAY_OUT
from mmdet_ext.data.records import DataError
from mmdet_ext.data.shapes import write_shapes
from mmdet_ext.functional.detections import SAME_PIXELS, SAME_SCORE, disagreements
from mmdet_ext.models.unpack import as_detections
from mmdet_ext.predict import Detector, image_files
from mmdet_ext.predict.images import read_bgr

NUM_VAL_IMAGES = 20
NUM_GENERATED_IMAGES = 5
SAME_LEVELS = 1  # of 255, in a resized image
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
            "in score. That counts those below the threshold too."
        )


class Export(NamedTuple):
    onnx_bytes: bytes
    check: ExportCheck
    checked_on_generated: bool  # images, for lack of real ones
    omits_mask_head: bool
    pending_nms: str | None  # the type of NMS that its boxes still need


@torch.no_grad()
def export_run(
    run: str | Path,
    images: Sequence[str] = (),
    score: float | None = None,
    resized_input: bool = False,
) -> Export:
    """Convert a trained model to ONNX, and check the result on the CPU.

    Args:
        run: A run's folder, or a model file.
        images: The files or folders to check on. By default the first of the run's val images,
            or generated ones if its data is not at hand.
        score: The least score of a detection. By default the model's threshold.
        resized_input: Take the test pipeline's output, in place of a photo as it is.

    Returns:
        The content of the ONNX file, and what is to be said of it. Nothing is written.

    Raises:
        ExportError: If the model cannot be exported, or ONNX Runtime disagrees with torch.
    """
    detector = Detector(run, device="cpu")
    files = image_files(images) if images else _val_images(detector)
    if images and not files:
        raise ExportError(f"There are no images in {', '.join(images)}.")
    has_mask_head = getattr(detector.model, "mask_head", None) is not None
    if has_mask_head:
        detector.model.mask_head = None
    interface = ResizedOnnx if resized_input else PhotoOnnx
    exported = interface(detector, detector.score_threshold if score is None else score)
    read = read_bgr if images else mmcv.imread  # val images have passed their data set's checks
    check = check_export(exported, detector, map(read, files) if files else _generated_images())
    if not check.passes():
        raise ExportError(f"Nothing was written: ONNX Runtime disagrees. {check.describe()}")
    return Export(
        onnx_bytes=exported.to_bytes(),
        check=check,
        checked_on_generated=not files,
        omits_mask_head=has_mask_head,
        pending_nms=exported.pending_nms,
    )


def _val_images(detector: Detector) -> list[str]:
    try:
        return val_images(detector.trained.config)[:NUM_VAL_IMAGES]
    except (DataError, OSError):  # the data has moved
        return []


def _generated_images() -> list[np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        write_shapes(Path(folder), train=0, val=NUM_GENERATED_IMAGES)
        return [read_bgr(file) for file in image_files(folder)]


def check_export(
    exported: PhotoOnnx | ResizedOnnx, detector: Detector, images: Iterable[np.ndarray]
) -> ExportCheck:
    """Compare the file's resizing with the pipeline's, and then its detections with torch's.

    Both networks get the file's pixels: builds of OpenCV round some halves differently, and a
    level in a few pixels moves a box by more than a fault in the graph might.
    """
    num_detections = 0
    num_differing = 0
    onnx_seconds = []
    torch_seconds = []
    for pixels in images:
        start = time.perf_counter()
        onnx_dets, network_input = exported(pixels)
        onnx_seconds.append(time.perf_counter() - start)

        start = time.perf_counter()
        transformed = detector.whole_images.transform(pixels)
        transformed["img"] = _checked_input(network_input, transformed["img"])
        (found,) = detector.whole_images.detect([transformed], score=0)
        torch_seconds.append(time.perf_counter() - start)

        num_detections += max(len(onnx_dets.scores), len(found))
        num_differing += disagreements(onnx_dets, as_detections(found))
    return ExportCheck(
        num_images=len(onnx_seconds),
        num_detections=num_detections,
        num_differing=num_differing,
        onnx_seconds=statistics.median(onnx_seconds),
        torch_seconds=statistics.median(torch_seconds),
    )


def _checked_input(network_input: Tensor, expected: np.ndarray) -> np.ndarray:
    """The file's pixels (3, H, W) in the form of the pipeline's, if they are as good as equal."""
    pixels = network_input.permute(1, 2, 0).numpy()
    if pixels.shape != expected.shape or np.abs(pixels - expected).max() > SAME_LEVELS:
        raise ExportError(
            "Nothing was written: the file would not prepare a photo as the test pipeline does. "
            + WAY_OUT
        )
    return np.ascontiguousarray(pixels, expected.dtype)
