"""Dividing images into splits, in the formats that keep one label file for each image."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from mmdet_ext.data.files import (
    IMAGE_SUFFIXES,
    Folder,
    by_directory,
    parts_of,
    read_text,
    stem_of,
)
from mmdet_ext.data.formats.pairs import MIRRORS, Pairs, swap_last
from mmdet_ext.data.locate import locate_images, pick_image, split_suffix
from mmdet_ext.data.records import DataError, Problem, problems_with
from mmdet_ext.data.split_names import SPLIT_WORDS, infer_splits, settle_train

LIST_NAMES = SPLIT_WORDS | {"trainval": "trainval"}
OTHER_VOC_TASKS = ("segmentation", "layout", "action")  # beside ImageSets/Main
# Some tools follow an image's path with that of its label file, or with its boxes.
IMAGE_THEN_MORE = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))\s.*", re.I)
SHOWN_ORIGINS = 3


class Listing(NamedTuple):
    """The images that a file declares to be of a split."""

    split: str
    origin: str  # the declaration, in words
    images: Sequence[str] = ()
    missing: Sequence[str] = ()  # lines of a list that match no image
    directory: str | None = None  # if all of a directory is declared
    bare: bool = False  # a list of names without directories


class Layout(NamedTuple):
    images: dict[str, list[str]]  # by split
    origins: dict[str, str]
    declares_val: bool
    label_of: dict[str, str]
    left_out: dict[str, str]
    problems: list[Problem]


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
    """Reads lists of images. A bare name means an image in a directory that has labels."""

    def __init__(self, folder: Folder, pairs: Pairs) -> None:
        self.folder = folder
        self.labeled_dirs = set(by_directory(pairs.label_of))
        # "video2/0.jpg" must not be taken for "video1/0.jpg" because video2 has lost its images.
        orphan_dirs = {parts_of(directory)[-1:] for directory in by_directory(pairs.orphans)}
        self.emptied_dirs = orphan_dirs - folder.dirs_ending.keys()

    def read(self, path: str, split: str) -> Listing:
        lines = list_lines(path)
        bare = not any("/" in line or "\\" in line for line in lines)
        allowed = self.labeled_dirs.__contains__ if bare else None
        found = locate_images(self.folder, lines, path, any_suffix=True, allowed=allowed)
        images, missing = [], []
        for line, image in zip(lines, found, strict=True):
            if bare and image is None:
                image = self._only_image(line, path)
            if image and parts_of(line)[-2:-1] not in self.emptied_dirs:
                images.append(image)
            else:
                missing.append(line)
        return Listing(split, f"the list {self.folder.name(path)}", images, missing, bare=bare)

    def _only_image(self, name: str, path: str) -> str | None:
        """A list only sorts images that have their own labels, so it may span directories."""
        stem, _ = split_suffix(name)
        directories = self.labeled_dirs.intersection(self.folder.dirs_with_stem.get(stem, ()))
        if len(directories) != 1:
            return None
        return pick_image(self.folder.images_in[directories.pop()][stem], name, path)


def _loose_lists(folder: Folder, pairs: Pairs) -> list[Listing]:
    """Lists that are declared by their name alone, as in VOC's ``ImageSets``."""
    label_files = {*pairs.label_of.values(), *pairs.orphans}
    reader = ListReader(folder, pairs)
    paths = [
        path
        for path in folder.ending(".txt")
        if stem_of(path) in LIST_NAMES
        and path not in label_files
        and parts_of(path)[-2] not in OTHER_VOC_TASKS
    ]
    listings = []
    for siblings in by_directory(paths).values():
        lists = [reader.read(path, LIST_NAMES[stem_of(path)]) for path in siblings]
        listings += _without_trainval([one for one in lists if one.images or one.missing])
    return listings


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


def divide(
    folder: Folder,
    pairs: Pairs,
    candidates: Sequence[str],
    declared: Sequence[Listing] = (),
    backgrounds: bool = False,
) -> Layout:
    """Give each image its split: by the settings, then by lists, then by its directory's name.

    Args:
        folder: The data.
        pairs: The images' label files.
        candidates: The images that are used even if nothing declares them, in order.
        declared: What a settings file, such as ``data.yaml``, declares.
        backgrounds: Whether a declared image is used though it has no label file.
    """
    named, unclear = infer_splits({folder.parts(name) for name in by_directory(candidates)})
    split_of_dir = {name: named.get(folder.parts(name)) for name in by_directory(candidates)}
    listings = [*declared, *_lists_for_the_rest(folder, pairs, declared, split_of_dir)]

    members: dict[str | None, list[str]] = defaultdict(list)
    origins: dict[str | None, list[str]] = defaultdict(list)
    for listing in listings:
        if images := [image for image in listing.images if backgrounds or image in pairs.label_of]:
            members[listing.split] += images
            origins[listing.split].append(listing.origin)
    listed_splits = set(members)
    if unclear and "train" not in listed_splits:
        raise DataError(
            f"{folder.root}: {'/'.join(min(unclear))} could be a split, or only be named like "
            "one. If it is one, call it train, val or test. If not, rename it, or say what "
            "trains in a train.txt or data.yaml."
        )

    listed = {folder.real(image) for images in members.values() for image in images}
    left_out = dict(pairs.left_out)
    unplaced = []
    for directory, images in by_directory(candidates).items():
        split = split_of_dir[directory]
        images = [image for image in images if folder.real(image) not in listed]
        if split in listed_splits:
            unplaced += images
        elif images:
            members[split] += images
            origins[split].append(f"the directory {folder.name(directory)}")
    _refuse_dead_declarations(folder, listings, members, pairs)
    if not members:
        raise DataError(
            f"{folder.root} has no image for any label file, such as {[*pairs.orphans, ''][0]}."
        )

    splits, rest = settle_train(members)
    unplaced += rest or []
    for image in unplaced:
        left_out[image] = "in no split"
        if image in pairs.label_of:
            left_out[pairs.label_of[image]] = "of images in no split"
    problems = _missing(folder, pairs, listings, "train" in listed_splits, left_out)
    order = {
        image: index for index, image in enumerate(dict.fromkeys([*candidates, *folder.images]))
    }
    return Layout(
        images={split: _once(folder, images, order) for split, images in splits.items()},
        origins={split: _in_brief(texts) for split, texts in settle_train(origins)[0].items()},
        declares_val="val" in listed_splits,
        label_of=pairs.label_of,
        left_out=left_out,
        problems=problems,
    )


def _lists_for_the_rest(
    folder: Folder, pairs: Pairs, declared: Sequence[Listing], split_of_dir: dict[str, str | None]
) -> list[Listing]:
    """The loose lists of the splits that the settings leave open."""
    settled = {listing.split for listing in declared if listing.images}
    if {"train", "val"} <= settled:
        return []
    lists = [listing for listing in _loose_lists(folder, pairs) if listing.split not in settled]
    if {"train", "val"} <= set(split_of_dir.values()):
        # Bare names may be left from before the images were sorted into directories.
        for listing in (one for one in lists if one.bare):
            for directory, images in by_directory(listing.images).items():
                if {listing.split, split_of_dir.get(directory)} == {"train", "val"}:
                    raise DataError(
                        f"{images[0]} is {listing.split} by {listing.origin}, but "
                        f"{split_of_dir[directory]} by its directory. Remove the lists, or rename "
                        "the directories."
                    )
    return lists


def _refuse_dead_declarations(
    folder: Folder, listings: list[Listing], members: dict[str | None, list[str]], pairs: Pairs
) -> None:
    """A train or val that leads nowhere is harmless only if no images are left to be it."""
    unplaced_dirs = by_directory(
        image for image in members.get(None, ()) if image in pairs.label_of
    )
    alive = [listing for listing in listings if listing.images]
    for dead in listings:
        if dead.images or dead.split == "test" or not unplaced_dirs:
            continue
        if alive or len(unplaced_dirs) > 1:
            raise DataError(
                f"{folder.root}: {dead.split} is {dead.origin}, where no image is found. Correct "
                f"it: there are labeled images in {', '.join(folder.names(unplaced_dirs)[:10])}."
            )


def _missing(
    folder: Folder,
    pairs: Pairs,
    listings: list[Listing],
    train_is_listed: bool,
    left_out: dict[str, str],
) -> list[Problem]:
    """Report what is named but not there. An orphan is an error unless no split covers it."""
    missing_stems = {split_suffix(line)[0] for listing in listings for line in listing.missing}
    declared_dirs = {folder.parts(listing.directory) for listing in listings if listing.directory}

    def is_declared(orphan: str) -> bool:
        own = folder.parts(os.path.dirname(orphan))
        places = {own, *(swap_last(own, old, new) for old, new in MIRRORS)}
        ancestors = {place[:length] for place in places for length in range(len(place) + 1)}
        return stem_of(orphan) in missing_stems or not declared_dirs.isdisjoint(ancestors)

    needed = []
    for orphan in pairs.orphans:
        left_out[orphan] = "without an image"
        if not train_is_listed or is_declared(orphan):
            needed.append(orphan)
    text = "label files whose image was not found"
    problems = problems_with(folder.root, text, folder.names(needed), fatal=True)
    for listing in listings:
        if not listing.images:
            text = f"{listing.split} is {listing.origin}, where no image is found"
            problems.append(Problem(folder.root, text))
        else:
            text = f"images in {listing.origin} that were not found"
            problems += problems_with(folder.root, text, listing.missing)
    return problems


def _once(folder: Folder, images: list[str], order: dict[str, int]) -> list[str]:
    """The images in order, without those that are listed twice or reached through a link too."""
    by_file: dict[str, str] = {}
    for image in sorted(images, key=order.__getitem__):
        by_file.setdefault(folder.real(image), image)
    return list(by_file.values())


def _in_brief(origins: list[str]) -> str:
    shown = ", ".join(origins[:SHOWN_ORIGINS])
    more = len(origins) - SHOWN_ORIGINS
    return f"{shown} and {more:,} more" if more > 0 else shown
