"""Joining the label files of single images into splits."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mmdet_ext.data import checks
from mmdet_ext.data.files import Folder
from mmdet_ext.data.formats.layout import Layout, divide
from mmdet_ext.data.formats.pairs import pair_with_images
from mmdet_ext.data.images import loaded_size
from mmdet_ext.data.records import Image, Reading, Split, objects_array


class Instance(NamedTuple):
    """One object, in pixels."""

    id: str  # where it stands in its file
    name: str
    bbox: Sequence[float]
    crowd: bool = False
    polygons: list[list[float]] | None = None


class Annotation(NamedTuple):
    """What a label file says of its image."""

    instances: list[Instance]
    width: int = 0  # 0 if it is not stated
    height: int = 0
    image_name: str = ""


def read_named(folder: Folder, annotations: Mapping[str, Annotation], upright: bool) -> Reading:
    """Read label files that name their classes. An image without one is left out.

    Args:
        folder: The data.
        annotations: By label file.
        upright: Whether the format defines boxes on the image after its EXIF rotation.
    """
    pairs = pair_with_images(folder, {file: one.image_name for file, one in annotations.items()})
    layout = divide(folder, pairs, list(pairs.label_of))
    by_image = {image: annotations[file] for image, file in pairs.label_of.items()}
    names = {one.name for annotation in by_image.values() for one in annotation.instances}
    origin = "the names in the label files, sorted"
    return join(folder, layout, by_image, sorted(names), origin, upright)


def join(
    folder: Folder,
    layout: Layout,
    annotations: Mapping[str, Annotation],
    classes: list[str],
    classes_origin: str,
    upright: bool,
) -> Reading:
    """The splits of a layout, from the annotation of each image."""
    label_of_name = {name: label for label, name in enumerate(classes)}
    splits = {}
    for split, paths in layout.images.items():
        instances = [one for path in paths for one in annotations[path].instances]
        counts = [len(annotations[path].instances) for path in paths]
        bboxes = np.array([one.bbox for one in instances], float).reshape(-1, 4)
        unchecked = Split(
            file=folder.root,
            classes=classes,
            images=[_image(folder, path, annotations[path]) for path in paths],
            img_inds=np.repeat(np.arange(len(paths)), counts),
            labels=np.array([label_of_name[one.name] for one in instances], int),
            bboxes=bboxes,
            crowd=np.array([one.crowd for one in instances], bool),
            areas=(bboxes[:, 2:] - bboxes[:, :2]).prod(1),
            ids=objects_array([one.id for one in instances]),
            masks=objects_array([one.polygons for one in instances]),
            upright=upright,
            origin=layout.origins[split],
        )
        splits[split] = checks.clean_bboxes(unchecked)
    used = [path for paths in layout.images.values() for path in paths]
    label_files = [layout.label_of[path] for path in used if path in layout.label_of]
    return Reading(
        splits, classes_origin, layout.declares_val, label_files, layout.left_out, layout.problems
    )


def _image(folder: Folder, path: str, annotation: Annotation) -> Image:
    if annotation.width and annotation.height:
        return Image(folder.name(path), path, annotation.width, annotation.height)
    width, height = loaded_size(path)
    return Image(folder.name(path), path, width, height)
