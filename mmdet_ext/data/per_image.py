"""Pascal VOC and YOLO, which keep one file of labels for each image."""

import json
import math
import os
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import yaml
from globox import BoundingBox, ParsingError

from mmdet_ext.data.files import (
    MAX_TEXT_BYTES,
    SPLITS,
    Folder,
    parts_of,
    read_limited,
    read_text,
    stem_of,
)
from mmdet_ext.data.images import upright_size
from mmdet_ext.data.records import DataError, Image, Problem, Split, clean_name, objects_array

NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
NO_BOX = (math.nan,) * 4  # globox refuses a negative size; the checks then report it


class _Object(NamedTuple):
    id: str
    name: str
    box: Sequence[float]
    crowd: bool = False
    polygons: list[list[float]] | None = None


def _join(
    folder: Folder, classes: list[str], rows: list[tuple[Image, list[_Object]]], **more: object
) -> Split:
    objects = [one for _, some in rows for one in some]
    return Split(
        file=folder.root,
        classes=classes,
        images=[image for image, _ in rows],
        img_inds=np.repeat(np.arange(len(rows)), [len(some) for _, some in rows]).astype(int),
        labels=np.array([classes.index(one.name) for one in objects], int),
        bboxes=np.array([one.box for one in objects], float).reshape(-1, 4),
        crowd=np.array([one.crowd for one in objects], bool),
        areas=np.array([(one.box[2] - one.box[0]) * (one.box[3] - one.box[1]) for one in objects]),
        ids=objects_array([one.id for one in objects]),
        masks=objects_array([json.dumps(one.polygons) for one in objects]),
        **more,  # type: ignore[arg-type]
    )


def _voc_object(node: ElementTree.Element, number: int, path: str) -> _Object:
    name = clean_name(node.findtext("name") or "")
    try:
        box = BoundingBox.from_xml(node).ltrb
    except AssertionError:
        box = NO_BOX
    except (ParsingError, ValueError):
        box = None
    if box is None or not name:
        raise DataError(f"{path}: object {number} needs a name, and four numbers in bndbox.")
    difficult = (node.findtext("difficult") or "").strip().lower() in ("1", "true")
    return _Object(f"object {number}", name, box, difficult)


def _read_voc_file(path: str, folder: Folder) -> tuple[Image, list[_Object]] | None:
    try:
        root = ElementTree.fromstring(read_limited(path, MAX_TEXT_BYTES).lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DataError(
            f"{path} is not valid XML, or not in the encoding it declares: {error}"
        ) from None
    if root.tag != "annotation":
        return None
    # Renaming a pair of files leaves the old name inside, so the file's own comes first.
    name = os.path.basename(path)
    stated = (root.findtext("filename") or name).strip()
    found = folder.find_image(name, path, any_suffix=True) or folder.find_image(stated, path)
    objects = [_voc_object(node, i, path) for i, node in enumerate(root.iterfind("object"), 1)]
    try:
        size = [round(float(root.findtext(f"size/{side}") or 0)) for side in ("width", "height")]
    except (ValueError, OverflowError) as error:
        raise DataError(f"{path}: the size is not a number: {error}") from None
    width, height = size if all(size) or not found else upright_size(found)
    return Image(os.path.relpath(found or path, folder.root), found, width, height), objects


def read_voc(folder: Folder) -> Split | None:
    rows = [row for path in folder.ending(".xml") if (row := _read_voc_file(path, folder))]
    if not rows:
        return None
    unlabelled = sorted(set(folder.images) - {image.path for image, _ in rows})
    problems = [Problem(folder.root, "images without an XML file, left out", unlabelled)]
    classes = sorted({one.name for _, some in rows for one in some})
    return _join(folder, classes, rows, problems=problems if unlabelled else [])


def _yolo_classes(folder: Folder) -> list[str] | None:
    for path in folder.ending(".yaml", ".yml"):
        try:  # every value as text, so that a class may be called "no" or "1.0"
            settings = yaml.load(read_text(path), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise DataError(f"{path} is not valid YAML: {error}") from None
        names = settings.get("names") if isinstance(settings, dict) else None
        if isinstance(names, dict):
            names = [names.get(str(number)) for number in range(len(names))]
        if names is not None:
            if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
                raise DataError(
                    f"{path}: names must be a list, or be numbered from 0 without gaps."
                )
            return [clean_name(name) for name in names]
    for path in folder.files:
        if parts_of(path)[-1] in NAME_FILES:
            return [clean_name(line) for line in read_text(path).splitlines() if line.strip()]
    return None


def _yolo_object(line: str, number: int, classes: list[str], size: tuple[int, int]) -> _Object:
    label, *values = map(float, line.split())
    if not (label.is_integer() and 0 <= label < len(classes)):
        raise ValueError(f"the class must be from 0 to {len(classes) - 1}")
    if any(value > 1.5 for value in values):
        raise ValueError("coordinates must be shares of the image, from 0 to 1, not pixels")
    name = f"line {number}", classes[int(label)]
    if len(values) >= 6 and len(values) % 2 == 0:
        points = np.reshape(values, (-1, 2)) * size
        return _Object(*name, (*points.min(0), *points.max(0)), False, [points.ravel().tolist()])
    if len(values) != 4:
        raise ValueError("a line is a class and four numbers, or a class and a polygon")
    try:
        return _Object(
            *name, BoundingBox.from_yolo_darknet(" ".join(line.split()), image_size=size).ltrb
        )
    except AssertionError:
        return _Object(*name, NO_BOX)


def read_yolo(folder: Folder) -> Split | None:
    classes = _yolo_classes(folder)
    if classes is None:
        return None
    if repeated := [name for name, count in Counter(classes).items() if count > 1]:
        raise DataError(f"{folder.root} gives the class {repeated[0]!r} two numbers.")
    labels: dict[str, str] = {}
    orphans = []
    for path in folder.ending(".txt"):
        if found := folder.find_image(os.path.basename(path), path, any_suffix=True):
            if labels.setdefault(found, path) != path:
                raise DataError(f"{found} has two files of labels: {labels[found]} and {path}.")
        elif (
            "labels" in parts_of(path.removeprefix(folder.root))
            and parts_of(path)[-1] not in NAME_FILES
        ):
            orphans.append(path)
    rows = []
    for path in folder.images:
        size, objects = upright_size(path), []
        for number, line in enumerate(
            read_text(labels[path]).splitlines() if path in labels else [], 1
        ):
            try:
                objects += [_yolo_object(line, number, classes, size)] if line.strip() else []
            except ValueError as error:
                raise DataError(f"{labels[path]}, line {number}, {line[:80]!r}: {error}.") from None
        rows.append((Image(os.path.relpath(path, folder.root), path, *size), objects))
    bare = [path for path in folder.images if path not in labels]
    problems = [
        Problem(folder.root, "labels without an image", orphans, fatal=True),
        Problem(folder.root, "images without labels, taken as background", bare),
    ]
    problems = [problem for problem in problems if problem.items]
    return _join(folder, classes, rows, sizes_from_images=True, problems=problems)


def splits_of_images(folder: Folder, images: Sequence[Image]) -> list[str | None]:
    """Each image's split: from lists such as ``train.txt``, or else from its folders."""
    listed = {}
    for path in folder.ending(".txt"):
        if stem_of(path) in SPLITS and parts_of(path)[-2] not in (
            "segmentation",
            "layout",
            "action",
        ):
            for line in read_text(path).splitlines():
                listed[stem_of(line)] = listed[parts_of(line)[-1]] = SPLITS[stem_of(path)]
    return [
        folder.split_of(os.path.dirname(image.name)) or listed.get(stem_of(image.name))
        for image in images
    ]
