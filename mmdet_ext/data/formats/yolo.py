"""YOLO, as ultralytics and Darknet lay it out: a text file for each image, a line for an object."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmdet_ext.data.files import (
    Folder,
    ancestors,
    by_directory,
    is_within,
    read_head,
    read_text,
    stem_of,
)
from mmdet_ext.data.formats import yolo_classes, yolo_settings
from mmdet_ext.data.formats.layout import Layout, divide
from mmdet_ext.data.formats.lists import Listing, ListReader, list_lines
from mmdet_ext.data.formats.pairs import Pairs, pair_with_images, swap_last
from mmdet_ext.data.formats.per_image import Annotation, Instance, join
from mmdet_ext.data.formats.yolo_classes import ClassList
from mmdet_ext.data.formats.yolo_settings import Settings
from mmdet_ext.data.images import loaded_size
from mmdet_ext.data.locate import IMAGE_DIRS, is_derived
from mmdet_ext.data.records import DataError, Reading, problems_with

LABEL_LINE = re.compile(r"\s*\d+(\.\d*)?([ \t,;]+[-+]?[\d.][\d.eE+-]*){4}")
BACKGROUND_DIR = re.compile("background|negative")
LARGEST_SHARE = 1.5  # a box may pass the image's edge, but more than this is in pixels
VISIBILITIES = (0, 1, 2)  # a keypoint's third value


class _Line(NamedTuple):
    number: int
    label: int
    values: list[float]  # center x, center y, width, height; or a polygon's x, y, x, y, ...


def find(folder: Folder) -> list[str]:
    """The text files of labels. Settings may lead out of the folder, and are followed."""
    for path in yolo_settings.settings_files(folder):
        if path == folder.given or os.path.dirname(path) == folder.root:
            _include_declared(folder, path)
    class_files = set(yolo_classes.class_files(folder))
    texts = [path for path in folder.ending(".txt") if path not in class_files]
    found = []
    for directory, paths in by_directory(texts).items():
        usual = "labels" in folder.parts(directory)
        if not usual and not any(LABEL_LINE.match(read_head(path)) for path in paths):
            continue
        for path in paths:
            if stem_of(path) in folder.dirs_with_stem or LABEL_LINE.match(read_head(path)):
                found.append(path)
    return found


def read(folder: Folder, label_files: list[str]) -> Reading:
    """Read the labels, with the classes and splits that the settings declare."""
    pairs = _through_links(folder, pair_with_images(folder, dict.fromkeys(label_files, "")))
    settings, nested = yolo_settings.in_force(folder, by_directory(label_files))
    declared = _listings(folder, settings, pairs)
    layout = divide(folder, pairs, _candidates(folder, pairs), declared, backgrounds=True)
    images = list(dict.fromkeys(image for some in layout.images.values() for image in some))

    files = [pairs.label_of[image] for image in images if image in pairs.label_of]
    lists = nested + _class_lists(folder, has_names=any(one.classes.names for one in settings))
    instances, classes, origins = _read_labels(folder, files, settings, lists)
    annotations = {}
    for image in images:
        width, height = loaded_size(image)
        shares = instances.get(pairs.label_of.get(image, ""), [])
        in_pixels = [_in_pixels(instance, width, height) for instance in shares]
        annotations[image] = Annotation(in_pixels, width, height)
    layout = _with_notes(folder, layout, images)
    return join(folder, layout, annotations, classes, ", ".join(origins), upright=True)


def _include_declared(folder: Folder, settings_file: str) -> None:
    """Index the images that settings declare outside the folder, and their labels."""
    try:
        settings = yolo_settings.read_settings(folder, settings_file)
    except DataError:
        if folder.given:
            raise
        return  # `read` reports it, unless the folder is read in another format
    for entry in settings.entries if settings else ():
        if entry.path is None:
            continue
        directories = {entry.path}
        if os.path.isfile(entry.path):
            directories = _listed_dirs(folder, entry.path)
        for directory in sorted(directories):
            folder.include(directory)
            for name in ("images", "JPEGImages"):
                folder.include(os.path.join(*swap_last(Path(directory).parts, name, "labels")))


def _listed_dirs(folder: Folder, list_file: str) -> set[str]:
    """The directories of a list's images, unless the folder has images of those names itself."""
    lines = [line.replace("\\", "/") for line in list_lines(list_file)]
    are_inside = any(stem_of(line) in folder.dirs_with_stem for line in lines)
    if are_inside and is_within(list_file, folder.root):
        return set()
    paths = (os.path.normpath(os.path.join(os.path.dirname(list_file), line)) for line in lines)
    return set(by_directory(filter(os.path.isfile, paths)))


def _through_links(folder: Folder, pairs: Pairs) -> Pairs:
    """An image that is reached through a link has the labels of the directory linked to."""
    label_of_real = {folder.real(image): file for image, file in pairs.label_of.items()}
    label_of = {}
    for image in folder.images:
        if file := pairs.label_of.get(image) or label_of_real.get(folder.real(image)):
            label_of[image] = file
    return pairs._replace(label_of=label_of)


def _listings(folder: Folder, settings: list[Settings], pairs: Pairs) -> list[Listing]:
    """The images of each directory and list that the settings declare."""
    images_under: dict[str | None, list[str]] = defaultdict(list)
    for directory, images in by_directory(folder.images).items():
        for ancestor in ancestors(directory):
            images_under[ancestor] += images
    reader = ListReader(folder, pairs)
    listings = []
    for one in settings:
        own = []
        for entry in one.entries:
            origin = f"{entry.written} in {folder.name(one.file)}"
            if one.val_repeats_train and entry.split == "val":
                continue
            if one.val_repeats_train and entry.split == "train":
                origin += ", whose val only repeats it"
            if entry.path and os.path.isfile(entry.path):
                listing = reader.read(entry.path, entry.split)
                own.append(listing._replace(file=one.file, origin=origin))
            else:
                images = images_under[entry.path]
                own.append(Listing(entry.split, one.file, origin, images, directory=entry.path))
        listings += [_without_inner_splits(listing, own) for listing in own]
    return listings


def _without_inner_splits(listing: Listing, listings: list[Listing]) -> Listing:
    """With ``train: images``, the part that val or test takes of it does not train."""
    if listing.split != "train" or not listing.directory:
        return listing
    whole = set(listing.images)
    others = [one for one in listings if one.split != "train" and not whole.issubset(one.images)]
    taken = {image for one in others for image in one.images}
    return listing._replace(images=[image for image in listing.images if image not in taken])


def _class_lists(folder: Folder, has_names: bool) -> list[ClassList]:
    """The folder's class files. If settings name the classes, one that is unreadable is no loss."""
    if folder.given and has_names:
        return []
    lists = []
    for path in yolo_classes.class_files(folder):
        try:
            lists.append(yolo_classes.read_class_file(path))
        except DataError:
            if not has_names:
                raise
    return lists


def _candidates(folder: Folder, pairs: Pairs) -> list[str]:
    """The labeled images, and those that lie among them. Previews elsewhere are no background."""
    labeled_dirs = by_directory(pairs.label_of)
    image_trees = set()
    for directory in labeled_dirs:
        parts = folder.parts(directory)
        image_trees |= {parts[: i + 1] for i, part in enumerate(parts) if part in IMAGE_DIRS}

    def is_covered(directory: str) -> bool:
        parts = folder.parts(directory)
        in_tree = any(parts[: i + 1] in image_trees for i in range(len(parts)))
        is_background = in_tree or BACKGROUND_DIR.search("/".join(parts))
        return directory in labeled_dirs or bool(
            is_background and not is_derived(folder, directory)
        )

    groups = by_directory(folder.images)
    return [image for directory in filter(is_covered, groups) for image in groups[directory]]


def _with_notes(folder: Folder, layout: Layout, images: list[str]) -> Layout:
    bare = folder.names(image for image in images if image not in layout.label_of)
    notes = problems_with(folder.root, "images without labels, taken as background", bare)
    return layout._replace(problems=layout.problems + notes)


def _read_labels(
    folder: Folder, files: list[str], settings: list[Settings], lists: list[ClassList]
) -> tuple[dict[str, list[Instance]], list[str], list[str]]:
    """Each file's objects in shares of the image, all the classes, and the files that name them."""
    settings_in = {os.path.dirname(one.file): one for one in settings}
    lists_in = defaultdict(list)
    for class_list in lists:
        lists_in[os.path.dirname(class_list.file)].append(class_list)
    class_lists: dict[str, ClassList] = {}
    lines_by_list: dict[str, dict[str, list[_Line]]] = defaultdict(dict)
    for directory, paths in by_directory(files).items():
        above = ancestors(directory)
        over = [settings_in[place] for place in above if place in settings_in] or settings
        nearby = [lists_in.get(ancestor, []) for ancestor in above]
        class_list = _class_list(folder, directory, over, nearby, lists)
        class_lists[class_list.file] = class_list
        num_keypoint_values = over[0].num_keypoint_values if over else 0
        for path in paths:
            lines_by_list[class_list.file][path] = _read_lines(path, num_keypoint_values)

    instances = {}
    classes: dict[str, None] = {}
    for list_file, lines_by_file in lines_by_list.items():
        used = {line.label for lines in lines_by_file.values() for line in lines}
        names = class_lists[list_file].numbered(used)
        classes |= dict.fromkeys(filter(None, names))
        for path, lines in lines_by_file.items():
            instances[path] = [_instance(line, names, path, list_file) for line in lines]
    return instances, list(classes), folder.names(class_lists)


def _class_list(
    folder: Folder,
    directory: str,
    settings: list[Settings],
    nearby: list[list[ClassList]],
    lists: list[ClassList],
) -> ClassList:
    """The classes of a directory of labels. ``nearby`` has the lists in it and in each above."""
    if declared := [one.classes for one in settings if one.classes.names]:
        chosen = yolo_classes.agreed(declared)
        for class_list in (one for level in nearby for one in level):
            yolo_classes.refuse_renumbering(chosen, class_list)
        return chosen
    if not lists:
        raise DataError(
            f"{directory} has YOLO labels, but {folder.given or folder.root} does not name their "
            "classes. Add a classes.txt with a name on each line, or names in a data.yaml."
        )
    chosen = yolo_classes.agreed(next(filter(None, nearby), lists))
    names = [name for name in chosen.names if name]
    for one in settings:
        if one.num_classes not in (None, len(names)):
            raise DataError(
                f"{one.file} has {one.num_classes} classes, but its file of names is not found, "
                f"and {chosen.file} has {len(names)}: {names[:20]}. Correct names in the former."
            )
    return chosen


def _read_lines(path: str, num_keypoint_values: int) -> list[_Line]:
    lines = []
    for number, text in enumerate(read_text(path).splitlines(), 1):
        if not text.strip():
            continue
        try:
            label, values = _parse(text.split(), num_keypoint_values)
        except ValueError as error:
            raise DataError(f"{path}, line {number}, {text[:80]!r}: {error}.") from None
        lines.append(_Line(number, label, values))
    return lines


def _parse(fields: list[str], num_keypoint_values: int) -> tuple[int, list[float]]:
    """A line's class, and its box or polygon."""
    if len(fields) in (9, 10) and fields[8][0].isalpha() and fields[8].lower() != "nan":
        raise ValueError(
            "this is DOTA's format, of four corners in pixels and a name, which is not read. "
            "Export the data as YOLO, with or without oriented boxes, or as COCO"
        )
    label, *values = map(float, fields)
    if not label.is_integer() or label < 0:
        raise ValueError("the class must be a whole number, from 0")
    if num_keypoint_values and len(values) not in (4, 4 + num_keypoint_values):
        raise ValueError(f"by kpt_shape, a line is a class and {4 + num_keypoint_values} numbers")
    if num_keypoint_values or _can_only_be_pose(values):
        values = values[:4]
    if len(values) == 5:
        raise ValueError(
            "there is one number too many, such as a prediction's confidence. Remove that column"
        )
    if len(values) < 4 or len(values) % 2:
        raise ValueError("a line is a class and four numbers, or a class and a polygon")
    if any(value > LARGEST_SHARE for value in values):
        raise ValueError("coordinates must be shares of the image, from 0 to 1, not pixels")
    return int(label), values


def _can_only_be_pose(values: Sequence[float]) -> bool:
    """Whether a box is followed by keypoints of x, y and visibility, which no polygon can be."""
    visibilities = values[6::3]
    if len(values) % 3 != 1 or not visibilities:
        return False
    no_polygon = len(values) % 2 == 1 or max(visibilities) > LARGEST_SHARE
    return no_polygon and all(value in VISIBILITIES for value in visibilities)


def _instance(line: _Line, names: list[str], path: str, list_file: str) -> Instance:
    """A line's object, still in shares of the image."""
    id_ = f"line {line.number}"
    if line.label >= len(names):
        raise DataError(
            f"{path}, {id_}: the class must be from 0 to {len(names) - 1}, as in {list_file}, "
            f"not {line.label}."
        )
    if len(line.values) == 4:
        x, y, width, height = line.values
        bbox = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        return Instance(id_, names[line.label], bbox)
    points = np.array(line.values).reshape(-1, 2)
    bbox = np.concatenate([points.min(0), points.max(0)]).tolist()
    return Instance(id_, names[line.label], bbox, polygons=[line.values])


def _in_pixels(instance: Instance, width: int, height: int) -> Instance:
    def scaled(values: Sequence[float]) -> list[float]:
        return [value * (height if index % 2 else width) for index, value in enumerate(values)]

    polygons = [scaled(polygon) for polygon in instance.polygons] if instance.polygons else None
    return instance._replace(bbox=scaled(instance.bbox), polygons=polygons)
