"""Pairing label files with images, in the formats that keep one file for each image."""

import filecmp
import os
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from mmdet_ext.data.files import Folder, Parts, by_directory, stem_of
from mmdet_ext.data.locate import IMAGE_DIRS, LABEL_DIRS, locate_images, pick_image, split_suffix
from mmdet_ext.data.records import DataError
from mmdet_ext.data.split_names import splits_named

# ultralytics and Darknet swap "labels" for "images" or "JPEGImages"; VOC swaps "Annotations".
MIRRORS = (
    ("labels", "images"),
    ("labels", "jpegimages"),
    ("annotations", "jpegimages"),
    ("annotations", "images"),
)


class Pairs(NamedTuple):
    label_of: dict[str, str]  # for each image that has a label file
    orphans: list[str]  # label files whose image is missing
    left_out: dict[str, str]  # other label files, and why


def swap_last(parts: Parts, old: str, new: str) -> Parts:
    """The path with its last part called ``old``, if any, renamed."""
    for index in reversed(range(len(parts))):
        if parts[index] == old:
            return (*parts[:index], new, *parts[index + 1 :])
    return parts


def has_label_dir(parts: Parts) -> bool:
    return any(part in LABEL_DIRS for part in parts)


def pair_with_images(folder: Folder, stated: Mapping[str, str]) -> Pairs:
    """Find each label file's image, settling the images' directory once for each directory.

    Args:
        folder: The data.
        stated: For each label file, the name of the image that stands in it, or "". Renaming a
            pair of files leaves the old name inside, so the label file's own name comes first.
    """
    groups = by_directory(stated)
    image_of: dict[str, str] = {}
    for files in groups.values():
        image_of |= _by_rule(folder, files, stated, list(MIRRORS))
    taken = set(by_directory(image_of.values()))
    mirrored = any(directory not in groups for directory in taken)

    learned: list[tuple[str, str]] = []
    left_out: dict[str, str] = {}
    for directory, files in groups.items():
        found = {file: image_of[file] for file in files if file in image_of}
        if not found:
            found = _by_rule(folder, files, stated, learned)
        if not found:
            found = _by_search(folder, files, stated, taken)
            learned += _swap_between(folder, directory, list(found.values()))
        found |= _by_stated_name(folder, files, stated, found, taken)
        image_of |= found
        if not found and mirrored and not has_label_dir(folder.parts(directory)):
            left_out |= dict.fromkeys(files, "that lie apart from those of the images")

    label_of: dict[str, str] = {}
    for file in stated:
        if file not in image_of:
            continue
        first = label_of.setdefault(image_of[file], file)
        if first == file:
            continue
        if not filecmp.cmp(first, file, shallow=False):
            raise DataError(
                f"{image_of[file]} has two files of labels: {first} and {file}. Move one away."
            )
        left_out[file] = "that are copies of one that is used"
    orphans = [file for file in stated if file not in image_of and file not in left_out]
    return Pairs(label_of, orphans, left_out)


def _own_name(file: str, stated: Mapping[str, str]) -> str:
    """The label file's stem, with the suffix of the image that it states."""
    stem = os.path.splitext(os.path.basename(file))[0]
    return stem + split_suffix(stated[file])[1]


def _by_rule(
    folder: Folder, files: list[str], stated: Mapping[str, str], swaps: list[tuple[str, str]]
) -> dict[str, str]:
    """Pairs with the first directory that has any: a mirror of the labels' own, or their own."""
    own = folder.parts(os.path.dirname(files[0]))
    mirrors = [swap_last(own, old, new) for old, new in swaps if old in own]
    for place in [*mirrors, own]:
        for directory in folder.image_dirs_at(place):
            images = folder.images_in[directory]
            found = {
                file: pick_image(images[stem], _own_name(file, stated), file)
                for file in files
                if (stem := stem_of(file)) in images
            }
            if found:
                return found
    return {}


def _by_search(
    folder: Folder, files: list[str], stated: Mapping[str, str], taken: set[str]
) -> dict[str, str]:
    """Pairs with a directory that no rule leads to, and that has no labels of its own."""
    label_dir = os.path.dirname(files[0])
    names = []
    for file in files:
        stated_dir, slash, _ = stated[file].replace("\\", "/").rpartition("/")
        names.append(stated_dir + slash + _own_name(file, stated))
    allowed = partial(_may_hold, folder, label_dir, taken)
    images = locate_images(folder, names, label_dir, any_suffix=True, allowed=allowed)
    return {file: image for file, image in zip(files, images, strict=True) if image}


def _may_hold(folder: Folder, label_dir: str, taken: set[str], image_dir: str) -> bool:
    """Whether the images may be there. Those of ``labels/dogs`` are never in ``images/cats``."""
    if image_dir in taken:
        return False
    label_parts = folder.parts(label_dir)
    image_parts = folder.parts(image_dir)
    label_splits = splits_named(label_parts)
    image_splits = splits_named(image_parts)
    if label_splits and image_splits:
        return label_splits[0] == image_splits[0]
    if not has_label_dir(label_parts) or not any(part in IMAGE_DIRS for part in image_parts):
        return True
    label_names = set(label_parts).difference(LABEL_DIRS)
    image_names = set(image_parts).difference(IMAGE_DIRS)
    return label_names <= image_names or image_names <= label_names


def _swap_between(folder: Folder, label_dir: str, images: list[str]) -> list[tuple[str, str]]:
    """The one part in which the images' directory differs: a rule for the next directory."""
    image_dirs = [folder.parts(directory) for directory in by_directory(images)]
    label_parts = folder.parts(label_dir)
    if len(image_dirs) != 1 or len(image_dirs[0]) != len(label_parts):
        return []
    swaps = [(old, new) for old, new in zip(label_parts, image_dirs[0], strict=True) if old != new]
    return swaps if len(swaps) == 1 else []


def _by_stated_name(
    folder: Folder,
    files: list[str],
    stated: Mapping[str, str],
    found: dict[str, str],
    taken: set[str],
) -> dict[str, str]:
    """Pairs for the label files that are not named after their image."""
    rest = [file for file in files if file not in found and stated[file]]
    if not rest:
        return {}
    label_dir = os.path.dirname(files[0])
    settled = by_directory(found.values())

    def allowed(image_dir: str) -> bool:
        return image_dir in settled if settled else _may_hold(folder, label_dir, taken, image_dir)

    images = locate_images(folder, [stated[file] for file in rest], label_dir, allowed=allowed)
    claimed = set(found.values())
    pairs = zip(rest, images, strict=True)
    return {file: image for file, image in pairs if image and image not in claimed}
