"""Text files that list a split's images, such as ``train.txt``."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from mmdet_ext.data.files import (
    IMAGE_SUFFIXES,
    Folder,
    ancestors,
    by_directory,
    parts_of,
    read_text,
    stem_of,
)
from mmdet_ext.data.formats.pairs import Pairs
from mmdet_ext.data.locate import locate_images, pick_image, split_suffix
from mmdet_ext.data.records import DataError
from mmdet_ext.data.split_names import SPLIT_WORDS, splits_named

LIST_NAMES = SPLIT_WORDS | {"trainval": "trainval"}
OTHER_VOC_TASKS = ("segmentation", "layout", "action")  # beside ImageSets/Main
# Some tools follow an image's path with that of its label file, or with its boxes.
IMAGE_THEN_MORE = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))\s.*", re.I)


class Listing(NamedTuple):
    """The images that a file declares to be of a split."""

    split: str
    file: str
    origin: str  # the declaration, in words
    images: Sequence[str] = ()
    missing: Sequence[str] = ()  # lines of a list that match no image
    directory: str | None = None  # if all of a directory is declared
    bare: bool = False  # a list of names without directories


def list_lines(path: str) -> list[str]:
    """The images that a list such as ``train.txt`` names."""
    lines = []
    for line in read_text(path).splitlines():
        match = IMAGE_THEN_MORE.fullmatch(line)
        name = (match[1] if match else line).strip().strip('"')
        if name:
            lines.append(re.sub(r"\.(xml|json|txt)$", "", name, flags=re.I))
    return lines


class ListReader:
    """Reads lists of images. A bare name means an image in the nearest directories with labels."""

    def __init__(self, folder: Folder, pairs: Pairs) -> None:
        self.folder = folder
        self.labeled_dirs = set(by_directory(pairs.label_of))
        self.labeled_under: dict[str, set[str]] = defaultdict(set)
        for directory in self.labeled_dirs:
            for ancestor in ancestors(directory):
                self.labeled_under[ancestor].add(directory)
        # "video2/0.jpg" must not be taken for "video1/0.jpg" because video2 has lost its images.
        orphan_dirs = {parts_of(directory)[-1:] for directory in by_directory(pairs.orphans)}
        self.emptied_dirs = orphan_dirs - folder.dirs_ending.keys()

    def read(self, path: str, split: str) -> Listing:
        lines = list_lines(path)
        bare = not any("/" in line or "\\" in line for line in lines)
        among = self._nearest_labeled(path) if bare else None
        found = locate_images(self.folder, lines, path, any_suffix=True, among=among)
        images, missing = [], []
        for line, image in zip(lines, found, strict=True):
            if bare and image is None:
                image = self._only_image(line, path)
            if image and parts_of(line)[-2:-1] not in self.emptied_dirs:
                images.append(image)
            else:
                missing.append(line)
        origin = f"the list {self.folder.name(path)}"
        return Listing(split, path, origin, images, missing, bare=bare)

    def _nearest_labeled(self, path: str) -> set[str]:
        return next(filter(None, map(self.labeled_under.get, ancestors(path))), set())

    def _only_image(self, name: str, path: str) -> str | None:
        """A list only sorts images that have their own labels, so it may span directories."""
        stem, _ = split_suffix(name)
        directories = self.labeled_dirs.intersection(self.folder.dirs_with_stem.get(stem, ()))
        if len(directories) != 1:
            return None
        return pick_image(self.folder.images_in[directories.pop()][stem], name, path)


def loose_lists(folder: Folder, pairs: Pairs) -> list[Listing]:
    """The lists that are declared by their name alone. VOC's ``ImageSets`` come before others."""
    label_files = {*pairs.label_of.values(), *pairs.orphans, *pairs.left_out}
    reader = ListReader(folder, pairs)
    paths = [path for path in folder.ending(".txt") if path not in label_files]
    listings = []
    for directory, siblings in by_directory(paths).items():
        if parts_of(directory)[-1] not in OTHER_VOC_TASKS:
            listings += _without_trainval(_lists_among(reader, siblings))
    image_sets = [one for one in listings if "imagesets" in folder.parts(one.file)]
    return image_sets if any(listing.images for listing in image_sets) else listings


def _lists_among(reader: ListReader, paths: list[str]) -> list[Listing]:
    """A directory's ``train.txt`` and the like or, failing those, its ``train_list.txt``."""
    exact = [reader.read(p, LIST_NAMES[stem_of(p)]) for p in paths if stem_of(p) in LIST_NAMES]
    if exact:
        return [listing for listing in exact if listing.images or listing.missing]
    found: dict[str, Listing] = {}
    for path in paths:
        splits = splits_named([stem_of(path)])
        listing = reader.read(path, splits[0]) if splits else None
        if listing is None or not listing.images:
            continue
        first = found.setdefault(listing.split, listing)
        if first is not listing:
            raise DataError(
                f"{first.file} and {path} could both be {listing.split}. Call the lists that you "
                "mean train.txt and val.txt."
            )
    return list(found.values())


def _without_trainval(lists: list[Listing]) -> list[Listing]:
    """VOC's trainval is train and val together, so it supplies what those two leave."""
    parts = [listing for listing in lists if listing.split != "trainval"]
    placed = {image for listing in parts for image in listing.images}
    splits = {listing.split for listing in parts}
    split = "val" if "train" in splits and "val" not in splits else "train"
    for whole in lists:
        rest = [image for image in whole.images if image not in placed]
        if whole.split == "trainval" and rest:
            origin = f"what only {whole.origin} names" if placed else whole.origin
            parts.append(whole._replace(split=split, origin=origin, images=rest))
    return parts
