"""COCO JSON, as COCO, CVAT, Roboflow and Label Studio write it: one file for each split."""

import json
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from mmdet_ext.data import checks
from mmdet_ext.data.files import (
    MAX_JSON_BYTES,
    Folder,
    parts_of,
    read_head,
    read_limited,
    stem_of,
    to_text,
)
from mmdet_ext.data.images import loaded_size
from mmdet_ext.data.locate import locate_images
from mmdet_ext.data.masks import mask_bbox, parse_mask
from mmdet_ext.data.records import (
    DataError,
    Image,
    Problem,
    Reading,
    Split,
    clean_name,
    objects_array,
    problems_with,
)
from mmdet_ext.data.split_names import (
    SPLIT_WORDS,
    infer_splits,
    settle_train,
    splits_named,
    words_of,
)

Id = int | float | str
Number = float | None
Locate = Callable[[list[str]], list[str | None]]

KEYS = re.compile(r'"(images|annotations|categories|licenses|info)"\s*:')
NAME_WORDS = {"annotations", "instances", "coco", *SPLIT_WORDS}
OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "panoptic_", "stuff_")
NO_MASK = msgspec.Raw(b"null")
NOT_A_NUMBER = re.compile(rb"(?<=[\[,:\s])(?:NaN|-?Infinity)(?=\s*[,\]}])")  # Python writes these
UNKNOWN = -1  # the index of an id that the file does not define


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str
    width: Number = None
    height: Number = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[Number, ...] | None = None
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
    annotations: list[_Annotation] | None = None
    categories: list[_Category] = []


class _Decoded(NamedTuple):
    file: _File
    annotations: list[_Annotation]
    encoding: str


def find(folder: Folder) -> list[str]:
    """The JSON files that begin like COCO's, or are named like them."""
    if folder.given:
        return [folder.given]
    return [
        path
        for path in folder.ending(".json")
        if _is_named_like_coco(path) or _begins_like_coco(read_head(path))
    ]


def read(folder: Folder, label_files: list[str]) -> Reading | None:
    """Read one file for each split, as the names of the files or their directories say."""
    left_out = {}
    found = {}
    for path in label_files:
        if not folder.given and parts_of(path)[-1].startswith(OTHER_TASKS):
            left_out[path] = "of COCO's other tasks"
        elif decoded := _load(path):
            found[path] = decoded
        else:
            left_out[path] = "without COCO's annotations"
    if not found:
        return None

    places = {path: folder.parts(os.path.splitext(path)[0]) for path in found}
    named, unclear = infer_splits(set(places.values()))
    files_by_split = defaultdict(list)
    for path, place in places.items():
        if place in unclear:
            raise DataError(
                f"{path} could be a split, or only be named like one. Call the files train, val "
                "and test, or give one of them in place of the folder."
            )
        files_by_split[named.get(place)].append(path)
    files, unplaced = settle_train(files_by_split)
    left_out |= dict.fromkeys(unplaced or (), "of no split")
    for paths in files.values():
        if len(paths) > 1:
            raise DataError(
                f"{paths[0]} and {paths[1]} are both COCO files of one split. Give one of them "
                "in place of the folder, or put 'train' and 'val' in their names."
            )
    splits = {}
    for name, (path,) in files.items():
        split = _to_split(path, found.pop(path), partial(_locate, folder, path))
        splits[name] = replace(split, origin=folder.name(path))
    used = [split.file for split in splits.values()]
    origin = f"the categories of {', '.join(folder.names(used))}"
    return Reading(splits, origin, "val" in splits, used, left_out, [])


def read_file(path: str, locate: Locate) -> Split | None:
    """Read one file, and check its boxes.

    Args:
        path: The file.
        locate: Gives the path of each ``file_name``, or None if there is no such image.

    Returns:
        Its images and objects, or None if it has no annotations in COCO's form.
    """
    decoded = _load(path)
    return _to_split(path, decoded, locate) if decoded else None


def _load(path: str) -> _Decoded | None:
    raw = read_limited(path, MAX_JSON_BYTES)
    encoding = json.detect_encoding(raw)
    if encoding != "utf-8":
        raw = to_text(raw, path).encode()
    if not _is_meant_as_coco(raw, path):
        return None
    file = _decode(raw, path)
    return None if file.annotations is None else _Decoded(file, file.annotations, encoding)


def _to_split(path: str, decoded: _Decoded, locate: Locate) -> Split:
    file, annotations, encoding = decoded
    problems = []
    if encoding != "utf-8":
        problems.append(Problem(path, f"is {encoding}, not plain UTF-8", trips_stock=True))
    img_inds = _indices([one.image_id for one in annotations], file.images)
    category_inds = _indices([one.category_id for one in annotations], file.categories)
    problems += _id_problems(path, file, annotations, img_inds, category_inds)
    classes, label_of_category, class_problems = _classes(path, file.categories, category_inds)
    paths = locate([image.file_name for image in file.images])
    images = [_image(image, found) for image, found in zip(file.images, paths, strict=True)]
    ids = [one.id for one in annotations]
    problems += class_problems + _stock_problems(path, file, annotations, ids)
    split = Split(
        file=path,
        classes=classes,
        images=images,
        img_inds=img_inds,
        labels=label_of_category[category_inds],
        bboxes=_bboxes(path, annotations),
        crowd=np.array([bool(one.iscrowd or one.ignore) for one in annotations], bool),
        areas=np.array([one.area for one in annotations], float),
        ids=objects_array(ids),
        masks=objects_array([one.segmentation for one in annotations]),
        problems=problems,
    ).objects((img_inds != UNKNOWN) & (category_inds != UNKNOWN))
    if wrong := checks.wrong_convention(split):
        return replace(split, problems=problems + wrong)
    return checks.clean_bboxes(split)


def _is_named_like_coco(path: str) -> bool:
    return not NAME_WORDS.isdisjoint(words_of(stem_of(path)))


def _begins_like_coco(head: str) -> bool:
    return not head.lstrip().startswith("[") and KEYS.search(head) is not None


def _is_meant_as_coco(raw: bytes, path: str) -> bool:
    """Whether a fault in the file is an error, and not a sign that it is about something else."""
    if b'"images"' in raw and (b'"file_name"' in raw or splits_named([stem_of(path)])):
        return True
    if b'"annotations"' in raw and b'"category_id"' in raw:
        return True
    cut_off = not raw[-1000:].rstrip().endswith((b"}", b"]"))
    return cut_off and _is_named_like_coco(path)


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


def _locate(folder: Folder, path: str, names: list[str]) -> list[str | None]:
    """Each name's image. Two names that lead to one file cannot both be right."""
    found = locate_images(folder, names, path)
    if len(set(found)) == len(found):
        return found
    first_name: dict[str, str] = {}
    for name, image in zip(names, found, strict=True):
        if image and parts_of(first_name.setdefault(image, name)) != parts_of(name):
            raise DataError(
                f"{path} names {first_name[image]!r} and {name!r}, but there is only {image}."
            )
    return found


def _image(image: _Image, path: str | None) -> Image:
    if image.width and image.height:
        return Image(image.file_name, path, round(image.width), round(image.height))
    width, height = loaded_size(path) if path else (0, 0)
    return Image(image.file_name, path, width, height)


def _bboxes(path: str, annotations: list[_Annotation]) -> np.ndarray:
    """(N, 4) x1, y1, x2, y2. An object without a box has that of its mask."""
    rows = [one.bbox or _bbox_from_mask(path, one) for one in annotations]
    if set(map(len, rows)) - {4}:
        odd = next(one for one in annotations if one.bbox and len(one.bbox) != 4)
        raise DataError(
            f"{path}: the bbox of id {odd.id} is {list(odd.bbox or ())}, not 4 numbers."
        )
    bboxes = np.array(list(chain.from_iterable(rows)), float).reshape(-1, 4)
    bboxes[:, 2:] += bboxes[:, :2]
    return bboxes


def _bbox_from_mask(path: str, annotation: _Annotation) -> Sequence[float]:
    mask = parse_mask(annotation.segmentation)
    try:
        return mask_bbox(mask) if mask else [math.nan] * 4
    except (TypeError, ValueError) as error:
        raise DataError(f"{path}: id {annotation.id} has no bbox, and no mask: {error}") from None


def _plain(id_: Id) -> str:
    """The id "1" is the id 1."""
    return str(id_).strip().removesuffix(".0")


def _indices(ids: list[Id], rows: Sequence[_Image | _Category]) -> np.ndarray:
    """Where each id stands among the rows, or UNKNOWN."""
    index_of: dict[Id, int] = {}
    for index, row in enumerate(rows):
        index_of[row.id] = index_of[_plain(row.id)] = index
    for id_ in set(ids) - index_of.keys():
        index_of[id_] = index_of.get(_plain(id_), UNKNOWN)
    return np.fromiter(map(index_of.__getitem__, ids), int, len(ids))


def _classes(
    path: str, categories: list[_Category], category_inds: np.ndarray
) -> tuple[list[str], np.ndarray, list[Problem]]:
    """The classes, each category's label (and last that of UNKNOWN), and what is odd about them."""
    used = set(category_inds.tolist())
    names = [clean_name(category.name) for category in categories]
    num_children = Counter(str(category.supercategory) for category in categories)
    roots = []  # Roboflow adds an unused one, which may be named like a real class
    for index, category in enumerate(categories):
        is_own_child = int(category.supercategory == category.name)
        if index not in used and num_children[str(category.name)] > is_own_child:
            roots.append(index)
    classes = list(dict.fromkeys(name for index, name in enumerate(names) if index not in roots))
    label_of_name = {name: label for label, name in enumerate(classes)}
    labels = [label_of_name.get(name, UNKNOWN) for name in names]

    used_ids = defaultdict(list)
    for index in sorted(used - {UNKNOWN}):
        used_ids[names[index]].append(categories[index].id)
    shared = [f"{name!r} (ids {ids})" for name, ids in used_ids.items() if len(ids) > 1]
    text = "categories of one name; give them one id, or different names"
    problems = problems_with(path, text, shared, fatal=True)
    text = "unused root categories, which are no class"
    problems += problems_with(path, text, (names[index] for index in roots), trips_stock=True)
    return classes, np.array([*labels, UNKNOWN]), problems


def _id_problems(
    path: str,
    file: _File,
    annotations: list[_Annotation],
    img_inds: np.ndarray,
    category_inds: np.ndarray,
) -> list[Problem]:
    problems = []
    for kind, rows in (("image", file.images), ("category", file.categories)):
        counts = Counter(_plain(row.id) for row in rows)
        repeated = (id_ for id_, count in counts.items() if count > 1)
        problems += problems_with(path, f"{kind} ids that are used twice", repeated, fatal=True)
    for key, indices in (("image_id", img_inds), ("category_id", category_inds)):
        unknown = (annotations[index] for index in np.flatnonzero(indices == UNKNOWN))
        items = (f"id {one.id} ({getattr(one, key)!r})" for one in unknown)
        problems += problems_with(path, f"annotations with an unknown {key}", items, fatal=True)
    return problems


def _stock_problems(
    path: str, file: _File, annotations: list[_Annotation], ids: list[Id | None]
) -> list[Problem]:
    """What is read here as it is meant, but not by mmdet's ``CocoDataset`` or ``CocoMetric``."""
    distinct_ids = set(ids)
    id_types = set(map(type, ids))
    for key in ("image_id", "category_id"):
        id_types.update(map(type, map(attrgetter(key), annotations)))
    texts = []
    if id_types - {int} or 0 in distinct_ids or len(distinct_ids) < len(ids):
        texts.append("has ids that are 0, repeated or text")
    if None in map(attrgetter("iscrowd"), annotations):
        texts.append("has annotations without iscrowd")
    if not all(map(attrgetter("bbox"), annotations)):
        texts.append("has annotations without a bbox, which take that of their mask")
    if not all(image.width and image.height for image in file.images):
        texts.append("has images without a size, which is read from their files")
    problems = [Problem(path, text, trips_stock=True) for text in texts]
    slashed = (image.file_name for image in file.images if "\\" in image.file_name)
    return problems + problems_with(path, "file names with backslashes", slashed, trips_stock=True)
