"""Dividing images into splits, in the formats that keep one label file for each image."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from mmdet_ext.data.files import Folder, Parts, by_directory, stem_of
from mmdet_ext.data.formats.lists import Listing, loose_lists
from mmdet_ext.data.formats.pairs import MIRRORS, Pairs, swap_last
from mmdet_ext.data.locate import split_suffix
from mmdet_ext.data.records import DataError, Problem, problems_with
from mmdet_ext.data.split_names import infer_splits, settle_train, splits_named

SHOWN_ORIGINS = 3


class Layout(NamedTuple):
    """Which images each split has. The other fields are as in ``Reading`` and ``Pairs``."""

    images: dict[str, list[str]]  # by split
    origins: dict[str, str]
    declares_val: bool
    label_of: dict[str, str]
    left_out: dict[str, str]
    problems: list[Problem]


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
    listings = _of_separate_exports(folder, listings, set(named.values()))
    if not any(listing.split == "val" and listing.images for listing in listings):
        listings = [_without_named_splits(listing, split_of_dir) for listing in listings]

    members: dict[str | None, list[str]] = defaultdict(list)
    origins: dict[str | None, list[str]] = defaultdict(list)
    for listing in listings:
        if images := [image for image in listing.images if backgrounds or image in pairs.label_of]:
            members[listing.split] += images
            origins[listing.split].append(listing.origin)
    listed_splits = set(members)
    if not listed_splits:
        unclear += _train_among_subjects(folder, pairs, named)
    if unclear and "train" not in listed_splits:
        raise DataError(
            f"{folder.root}: {'/'.join(min(unclear))} could be a split, or only be named like "
            "one. Sort the images into directories called train and val, or say which they are "
            "in a train.txt and a val.txt, or in a data.yaml."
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
        examples = ", ".join(folder.names(pairs.orphans[:3]))
        raise DataError(f"{folder.root} has no image for any of its label files: {examples}")

    splits, rest = settle_train(members)
    unplaced += rest or []
    for image in unplaced:
        left_out[image] = "in no split"
        if image in pairs.label_of:
            left_out[pairs.label_of[image]] = "of images in no split"
    used = [image for images in splits.values() for image in images]
    problems = _missing(folder, pairs, listings, "train" in listed_splits, left_out)
    problems += _labels_astray(folder, pairs, used)
    in_order = dict.fromkeys([*candidates, *folder.images])
    order = {image: index for index, image in enumerate(in_order)}
    split_origins, _ = settle_train(origins)
    return Layout(
        images={split: _once(folder, images, order) for split, images in splits.items()},
        origins={split: _in_brief(texts) for split, texts in split_origins.items()},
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
    lists = [listing for listing in loose_lists(folder, pairs) if listing.split not in settled]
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


def _train_among_subjects(folder: Folder, pairs: Pairs, named: dict[Parts, str]) -> list[Parts]:
    """Directories called train that have no val or test beside them, but a "bus" or a "car"."""
    labeled = {folder.parts(directory) for directory in by_directory(pairs.label_of)}
    only_train = set(named.values()) == {"train"}
    return list(named) if only_train and labeled - named.keys() else []


def _of_separate_exports(folder: Folder, listings: list[Listing], named: set[str]) -> list[Listing]:
    """CVAT calls a whole export train. One in a directory ``val``, beside a ``train``, is val."""
    dividing = {os.path.dirname(one.file) for one in listings if one.split != "train"}
    placed = []
    for listing in listings:
        home = os.path.dirname(listing.file)
        splits = splits_named(folder.parts(home))
        if splits and {"train", splits[0]} <= named and home not in dividing:
            listing = listing._replace(split=splits[0])
        placed.append(listing)
    return placed


def _without_named_splits(listing: Listing, split_of_dir: dict[str, str | None]) -> Listing:
    """``train: images`` alone does not undo a division into ``images/train`` and ``images/val``."""
    if listing.split != "train" or not listing.directory:
        return listing
    splits = [split_of_dir.get(os.path.dirname(image)) for image in listing.images]
    if not {"train", "val"} <= set(splits):
        return listing
    pairs = zip(listing.images, splits, strict=True)
    return listing._replace(images=[image for image, split in pairs if split in ("train", None)])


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


def _labels_astray(folder: Folder, pairs: Pairs, used: list[str]) -> list[Problem]:
    """A directory without labels is no background if most of it has orphans of its names."""
    orphan_of_stem = {stem_of(orphan): orphan for orphan in pairs.orphans}
    astray = []
    for directory, images in by_directory(used).items():
        if not pairs.label_of.keys().isdisjoint(images):
            continue
        orphans = [orphan_of_stem[stem] for stem in map(stem_of, images) if stem in orphan_of_stem]
        if 2 * len(orphans) > len(images):
            label_dir = os.path.dirname(orphans[0])
            astray.append(f"{folder.name(directory)} and {folder.name(label_dir)}")
    text = (
        "directories of images without labels, and of labels with their names; name the two "
        "alike, or give background images empty label files"
    )
    return problems_with(folder.root, text, astray, fatal=True)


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
