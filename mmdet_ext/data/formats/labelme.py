"""labelme: a JSON file of shapes for each image, drawn on the image after its EXIF rotation."""

import math
import re
from collections import defaultdict

import msgspec
import numpy as np

from mmdet_ext.data.files import Folder, read_head, read_text, stem_of
from mmdet_ext.data.formats.per_image import Annotation, Instance, read_named
from mmdet_ext.data.records import DataError, Reading, clean_name, problems_with

KEYS = re.compile(r'"(shapes|imagePath|imageData)"\s*:')
WITHOUT_AREA = ("point", "points", "line", "linestrip")
NOT_CLASSES = ("__ignore__", "_background_")
CIRCLE_POINTS = 32  # a multiple of 4, so that the polygon has the circle's box


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None  # a polygon, in files from before there were others
    group_id: int | str | None = None


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_width: float | None = None
    image_height: float | None = None


def find(folder: Folder) -> list[str]:
    """The JSON files that are labelme's and, beside them, empty ones named after an image."""
    found, empty = [], []
    for path in folder.ending(".json"):
        head = read_head(path)
        if KEYS.search(head):
            found.append(path)
        elif not head.strip() and stem_of(path) in folder.dirs_with_stem:
            empty.append(path)
    return found + empty if found else []


def read(folder: Folder, label_files: list[str]) -> Reading:
    """Read the shapes that have an area. Those of one label and ``group_id`` are one object."""
    annotations = {}
    skipped = []
    for path in label_files:
        file = _decode(path)
        groups = defaultdict(list)
        for number, shape in enumerate(file.shapes, 1):
            if shape.shape_type in WITHOUT_AREA or shape.label in NOT_CLASSES or not shape.points:
                skipped.append(f"shape {number} in {folder.name(path)}")
            elif shape.group_id is None:
                groups[f"shape {number}", shape.label].append(shape)
            else:
                groups[f"group {shape.group_id}", shape.label].append(shape)
        annotations[path] = Annotation(
            instances=[_instance(id_, shapes, path) for (id_, _), shapes in groups.items()],
            width=round(file.image_width or 0),
            height=round(file.image_height or 0),
            image_name=file.image_path or "",
        )
    reading = read_named(folder, annotations, upright=True)
    text = f"points, lines and shapes called {' or '.join(NOT_CLASSES)}, left out"
    return reading._replace(problems=reading.problems + problems_with(folder.root, text, skipped))


def _decode(path: str) -> _File:
    try:
        return msgspec.json.decode(read_text(path), type=_File, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise DataError(f"{path} is not valid labelme JSON: {error}") from None


def _instance(id_: str, shapes: list[_Shape], path: str) -> Instance:
    outlines = [_outline(shape, f"{path}, {id_}") for shape in shapes]
    points = np.concatenate(outlines)
    bbox = np.concatenate([points.min(0), points.max(0)]).tolist()
    # The points of these two are corners of a box, and say nothing of the object's outline.
    only_a_box = any(shape.shape_type in ("rectangle", "mask") for shape in shapes)
    polygons = None if only_a_box else [outline.ravel().tolist() for outline in outlines]
    return Instance(id_, clean_name(shapes[0].label), bbox, polygons=polygons)


def _outline(shape: _Shape, where: str) -> np.ndarray:
    """Points (n, 2) that span the shape."""
    if shape.shape_type != "circle":
        return np.array(shape.points)
    if len(shape.points) != 2:
        raise DataError(f"{where}: a circle is its center and a point on it, not {shape.points}.")
    center, on_circle = shape.points
    angles = np.linspace(0, 2 * math.pi, CIRCLE_POINTS, endpoint=False)
    return center + math.dist(center, on_circle) * np.stack([np.cos(angles), np.sin(angles)], 1)
