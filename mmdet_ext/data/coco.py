"""COCO JSON, as COCO, CVAT, Roboflow and Label Studio write it."""

import json
import re
from collections import Counter
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from mmdet_ext.data.files import MAX_JSON_BYTES, Folder, read_limited, to_text
from mmdet_ext.data.records import DataError, Image, Problem, Split, clean_name, objects_array

Id = int | float | str
Number = float | None
NO_MASK = msgspec.Raw(b"null")
NOT_A_NUMBER = re.compile(rb"(?<=[\[,:\s])(?:NaN|-?Infinity)(?=\s*[,\]}])")  # Python writes these


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str
    width: float
    height: float


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[Number, Number, Number, Number]
    id: Id | None = None
    area: Number = None
    iscrowd: bool | int | None = None
    ignore: bool | int | None = None
    segmentation: msgspec.Raw = NO_MASK  # most of the file, and seldom needed


class _Category(msgspec.Struct):
    id: Id
    name: str | int
    supercategory: Any = None


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def _decode(raw: bytes, path: str) -> _File:
    decoder = msgspec.json.Decoder(_File, strict=False)
    try:
        try:
            return decoder.decode(raw)
        except msgspec.DecodeError:
            return decoder.decode(NOT_A_NUMBER.sub(b"null", raw))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        to_text(raw, path)  # names the place, if the encoding is the cause
        raise DataError(f"{path} is not valid COCO JSON: {error}") from None
    except RecursionError:
        raise DataError(f"{path} is nested above the limit of about 1,000 levels.") from None


def _positions(given: list[Id], ids: list[Id]) -> np.ndarray:
    """Where each given id stands among the ids, or -1. The id "1" is the id 1."""
    index: dict[Any, int] = {}
    for position, id_ in enumerate(ids):
        index[id_] = index[_plain(id_)] = position
    return np.fromiter((index[g] if g in index else index.get(_plain(g), -1) for g in given), int)


def _plain(id_: Id) -> str:
    return str(id_).strip().removesuffix(".0")


def read_coco(path: str, folder: Folder) -> Split | None:
    """The file's objects, unchecked; None if it is JSON about something else."""
    raw, problems = read_limited(path, MAX_JSON_BYTES), []
    if (encoding := json.detect_encoding(raw)) != "utf-8":
        problems.append(Problem(path, f"is {encoding}, not plain UTF-8", trips_stock=True))
        raw = to_text(raw, path).encode()
    cut_off = not raw[-1000:].rstrip().endswith((b"}", b"]"))
    if not (cut_off or b'"annotations"' in raw or b'"images"' in raw):
        return None
    file = _decode(raw, path)
    objects = file.annotations

    def note(text: str, items: list[str], **severity: bool) -> None:
        if items:
            problems.append(Problem(path, text, items, **severity))

    for kind, rows in (("image", file.images), ("category", file.categories)):
        counts = Counter(_plain(row.id) for row in rows)
        note(f"{kind} ids that are used twice", [i for i, n in counts.items() if n > 1], fatal=True)
    image = _positions([a.image_id for a in objects], [i.id for i in file.images])
    category = _positions([a.category_id for a in objects], [c.id for c in file.categories])
    for key, position in (("image_id", image), ("category_id", category)):
        unknown = [
            f"id {objects[i].id} ({getattr(objects[i], key)!r})"
            for i in np.flatnonzero(position < 0)
        ]
        note(f"annotations with an unknown {key}", unknown, fatal=True)

    # Roboflow adds an unused root, which may be named like a real class.
    used, parents = set(np.unique(category)), [c.supercategory for c in file.categories]
    names = [clean_name(c.name) for c in file.categories]
    roots = [
        i
        for i, c in enumerate(file.categories)
        if i not in used and c.name in parents[:i] + parents[i + 1 :]
    ]
    note("unused root categories, which are no class", [names[i] for i in roots], trips_stock=True)
    classes = list(dict.fromkeys(name for i, name in enumerate(names) if i not in roots))
    label = np.array([classes.index(name) if name in classes else -1 for name in names] + [-1])

    ids = [a.id for a in objects]
    links = chain((a.image_id for a in objects), (a.category_id for a in objects), ids)
    if set(map(type, links)) - {int} or 0 in ids or len(set(ids)) < len(ids):
        problems.append(Problem(path, "has ids that are 0, repeated or text", trips_stock=True))
    if any(a.iscrowd is None for a in objects):
        problems.append(Problem(path, "has annotations without iscrowd", trips_stock=True))
    note(
        "file names with backslashes",
        [i.file_name for i in file.images if "\\" in i.file_name],
        trips_stock=True,
    )

    boxes = np.array([a.bbox for a in objects], float).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    split = Split(
        file=path,
        classes=classes,
        images=[
            Image(
                i.file_name, folder.find_image(i.file_name, path), round(i.width), round(i.height)
            )
            for i in file.images
        ],
        img_inds=image,
        labels=label[category],
        bboxes=boxes,
        crowd=np.array([bool(a.iscrowd or a.ignore) for a in objects], bool),
        areas=np.array([a.area for a in objects], float),
        ids=objects_array(ids),
        masks=objects_array([a.segmentation for a in objects]),
        problems=problems,
    )
    return split.objects((image >= 0) & (category >= 0))
