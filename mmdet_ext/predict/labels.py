"""Detections as COCO, CSV or YOLO files, which are whole after every image."""

import csv
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import cv2
import numpy as np
import yaml
from mmengine.structures import InstanceData

from mmdet_ext.evaluation.results import coco_results, encode_crop
from mmdet_ext.functional.mask_crops import MaskCrop, mask_crops_of


class ImageInfo(NamedTuple):
    """An image file, or a frame of a video."""

    id: int  # from 1
    path: str
    name: str  # a relative path without a suffix, which no other image has
    width: int
    height: int
    frame: int | None = None  # from 0


class LabelWriter(Protocol):
    """Is made from a folder and the classes, and then adds one image at a time to its files."""

    def write(self, image: ImageInfo, found: InstanceData) -> None: ...


class IdsWriter:
    """``ids.json``, which lists the classes and the images.

    It is written whatever the formats, since it also shows that its folder holds predictions, so
    that a later search for images or for labels passes over it.
    """

    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        categories = [dict(id=label + 1, name=name) for label, name in enumerate(classes)]
        before_images = f'{{"categories": {json.dumps(categories)}, "images": '
        self.images = _GrowingList(folder / "ids.json", before=before_images, after="}")

    def write(self, image: ImageInfo, found: InstanceData) -> None:
        entry = dict(id=image.id, file_name=image.path, width=image.width, height=image.height)
        if image.frame is not None:
            entry["frame"] = image.frame
        self.images.extend([entry])


class CocoWriter:
    """``results.json`` in COCO's format, with the ids of ``ids.json``."""

    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        self.results = _GrowingList(folder / "results.json")

    def write(self, image: ImageInfo, found: InstanceData) -> None:
        self.results.extend(image_results(found, image.id, (image.height, image.width)))


def image_results(found: InstanceData, image_id: int, img_shape: tuple[int, int]) -> list[dict]:
    """COCO results, with the masks of ``masks`` or of ``mask_crops``."""
    results = coco_results(found, image_id)
    if "mask_crops" in found:
        for result, crop in zip(results, found.mask_crops, strict=True):
            result["segmentation"] = encode_crop(crop, img_shape)
    return results


class _GrowingList:
    """A list at the end of a JSON file. Each addition writes over the closing brackets."""

    def __init__(self, file: Path, before: str = "", after: str = "") -> None:
        self.file = file
        self.ending = f"]{after}".encode()
        self.length = 0
        file.write_bytes(f"{before}[".encode() + self.ending)

    def extend(self, items: list[dict]) -> None:
        if not items:
            return
        separator = b",\n" if self.length else b""
        without_brackets = json.dumps(items)[1:-1].encode()
        with self.file.open("r+b", buffering=0) as stream:
            end = stream.seek(-len(self.ending), os.SEEK_END)
            added = separator + without_brackets + self.ending
            if stream.write(added) != len(added):
                stream.seek(end)
                stream.write(self.ending)
                stream.truncate()
                raise OSError(f"The disk is full. {self.file} holds what was written until now.")
        self.length += len(items)


class CsvWriter:
    """``results.csv``, with a row for each detection."""

    COLUMNS = ("file", "frame", "class", "score", "x1", "y1", "x2", "y2")

    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        self.file = folder / "results.csv"
        self.classes = classes
        self._append([self.COLUMNS])

    def write(self, image: ImageInfo, found: InstanceData) -> None:
        rows = []
        columns = (found.labels.tolist(), found.scores.tolist(), found.bboxes.tolist())
        for label, score, bbox in zip(*columns, strict=True):
            sides = [f"{side:.2f}" for side in bbox]
            rows.append([image.path, image.frame, self.classes[label], f"{score:.4f}", *sides])
        self._append(rows)

    def _append(self, rows: Sequence[Sequence[object]]) -> None:
        # A file's name need not be UTF-8.
        with self.file.open("a", newline="", encoding="utf-8", errors="surrogateescape") as stream:
            csv.writer(stream).writerows(rows)


class YoloWriter:
    """``labels/NAME.txt`` for each image, with boxes or else outlines, and ``data.yaml``."""

    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        self.folder = folder / "labels"
        self.folder.mkdir()
        settings = yaml.safe_dump(dict(names=list(classes)), allow_unicode=True)
        (folder / "data.yaml").write_text(settings, encoding="utf-8")

    def write(self, image: ImageInfo, found: InstanceData) -> None:
        img_size = np.array([image.width, image.height])
        corners = found.bboxes.numpy(force=True).reshape(-1, 2, 2).clip(0, img_size)
        crops = mask_crops_of(found)
        lines = []
        for ind, label in enumerate(found.labels.tolist()):
            top_left, bottom_right = corners[ind]
            if crops:
                points = _outline(crops[ind], top_left, bottom_right)
            else:
                points = np.stack([(top_left + bottom_right) / 2, bottom_right - top_left])
            shares = (points / img_size).ravel().tolist()
            lines.append(f"{label} {' '.join(f'{share:.6f}' for share in shares)}\n")
        file = self.folder / f"{image.name}.txt"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(lines))


def _outline(crop: MaskCrop, top_left: np.ndarray, bottom_right: np.ndarray) -> np.ndarray:
    """The points (P, 2) round a mask's largest part, or round its box if that has no area."""
    contours, _ = cv2.findContours(
        crop.pixels.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    largest = max(contours, key=cv2.contourArea, default=None)
    if largest is None or cv2.contourArea(largest) == 0:
        x1, y1 = top_left
        x2, y2 = bottom_right
        return np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]])
    return largest[:, 0] + [crop.left + 0.5, crop.top + 0.5]  # the pixels' centers


LABEL_WRITERS: dict[str, Callable[[Path, Sequence[str]], LabelWriter]] = {
    "coco": CocoWriter,
    "csv": CsvWriter,
    "yolo": YoloWriter,
}
