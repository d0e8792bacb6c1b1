"""Finding the images that a file names.

The directory that the names start from is settled once for all of them. An image that is not
there is missing, even if another directory has a file of its name.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from mmdet_ext.data.files import (
    IMAGE_SUFFIXES,
    Folder,
    Parts,
    by_directory,
    folded,
    is_within,
    num_shared_parts,
    parts_of,
)
from mmdet_ext.data.records import DataError
from mmdet_ext.data.split_names import splits_named, words_of

IMAGE_DIRS = ("images", "jpegimages")
LABEL_DIRS = ("labels", "annotations")
# Directories so named hold pictures that were made from the images, under their names.
DERIVED_DIR = re.compile(
    r"masks?|.*[_ -]masks|segmentation.*|.*visuali[sz]ations?|vis|previews?|thumb(nail)?s?"
)

Hits = dict[int, list[str]]  # for the index of a name, the files that it may mean


class _Place(NamedTuple):
    """The directory part of a name."""

    start: Parts  # a drive, "/" or "..", which means nothing on another machine
    parts: Parts


class _Search(NamedTuple):
    """The stem and the suffix of each name, and where to look for them."""

    folder: Folder
    stems: list[str]
    suffixes: list[str]
    allowed: Callable[[str], bool] | None
    among: Collection[str] | None

    def hits_by_root(
        self, places: dict[_Place, list[int]], num_dropped: int, start: Parts | None
    ) -> dict[str, Hits]:
        """What the names mean without their first parts, from ``start`` or else from anywhere."""
        roots: dict[str, Hits] = defaultdict(dict)
        for place, indices in places.items():
            tail = place.parts[num_dropped:]
            if start is None:
                directories = self._directories(tail, indices)
            else:
                directories = dict.fromkeys(self.folder.image_dirs_at(start + tail), indices)
            for directory in filter(self.allowed, directories):
                root = directory.rsplit(os.sep, len(tail))[0]
                images = self.folder.images_in[directory]
                for index in directories[directory]:
                    namesakes = images.get(self.stems[index], ())
                    suffix = self.suffixes[index]
                    if files := [file for file in namesakes if file.lower().endswith(suffix)]:
                        roots[root][index] = files
        return roots

    def _directories(self, tail: Parts, indices: list[int]) -> dict[str, list[int]]:
        """The directories whose path ends with ``tail``, and the names that each may hold."""
        if tail:
            return dict.fromkeys(self.folder.dirs_ending.get(tail, ()), indices)
        holders = defaultdict(list)
        for index in indices:
            directories: Collection[str] = self.folder.dirs_with_stem.get(self.stems[index], ())
            if self.among is not None:
                directories = min(directories, self.among, key=len)
            for directory in directories:
                holders[directory].append(index)
        return holders


def is_derived(folder: Folder, directory: str) -> bool:
    """Whether a directory is named as one of masks or previews."""
    return any(DERIVED_DIR.fullmatch(part) for part in folder.parts(directory)[-2:])


def locate_images(
    folder: Folder,
    names: Sequence[str],
    anchor: str,
    any_suffix: bool = False,
    allowed: Callable[[str], bool] | None = None,
    among: Collection[str] | None = None,
) -> list[str | None]:
    """Find the image of each name.

    Args:
        folder: Where to look.
        names: Paths of images, perhaps with leading directories that exist only on another machine.
        anchor: The file or directory that gives the names.
        any_suffix: Whether ``a.png`` will do if there is no ``a.jpg``.
        allowed: Whether a directory may hold the images. Any may, if None.
        among: In place of ``allowed``, the directories that may. Namesakes in others cost no time.

    Returns:
        A path for each name, or None where the image is missing.
    """
    stems, suffixes = [], []
    by_text = defaultdict(list)
    for index, name in enumerate(names):
        directory, slash, file_name = name.replace("\\", "/").rpartition("/")
        stem, suffix = split_suffix(file_name)
        stems.append(stem)
        suffixes.append("" if any_suffix else suffix)
        by_text[directory + slash].append(index)
    pending: dict[_Place, list[int]] = defaultdict(list)
    for directory, indices in by_text.items():
        pending[_place(directory)] += indices

    if among is not None:
        allowed = among.__contains__
    search = _Search(folder, stems, suffixes, allowed, among)
    found: list[str | None] = [None] * len(names)
    home = folder.parts(os.path.dirname(anchor))
    deepest = max((len(place.parts) for place in pending), default=0)
    for num_dropped in range(deepest + 1):
        # Names start from their own file's directory, if every one of them is there.
        roots = search.hits_by_root(pending, num_dropped, home) if os.path.isfile(anchor) else {}
        if sum(map(len, roots.values())) < sum(map(len, pending.values())):
            roots = search.hits_by_root(pending, num_dropped, start=None)
        if not roots:
            continue
        for index, files in _choose_root(folder, roots, anchor, names).items():
            found[index] = pick_image(files, names[index], anchor)
        # Names with the same dead prefix as one that was found are settled too, found or not.
        prefixes = {place: (place.start, place.parts[:num_dropped]) for place in pending}
        settled = {prefixes[place] for place in pending if any(found[i] for i in pending[place])}
        pending = {place: pending[place] for place in pending if prefixes[place] not in settled}
    return found


def split_suffix(file_name: str) -> tuple[str, str]:
    """The stem and the image suffix, if any, as Windows would compare them."""
    name = folded(file_name).rpartition("/")[2]
    if not name.endswith(IMAGE_SUFFIXES):
        return name, ""
    stem, dot, suffix = name.rpartition(".")
    return stem.rstrip(), dot + suffix


def pick_image(files: list[str], name: str, anchor: str) -> str:
    """Among a directory's images with one stem, the one that ``name`` spells best."""
    if len(files) == 1:
        return files[0]
    wanted = name.replace("\\", "/").rpartition("/")[2]
    _, suffix = split_suffix(wanted)
    stem = wanted[: len(wanted) - len(suffix)]

    def fit(path: str) -> tuple[bool, bool]:
        its_stem, its_suffix = os.path.splitext(os.path.basename(path))
        return its_suffix.lower() == suffix, its_stem == stem

    best, second = sorted(files, key=fit, reverse=True)[:2]
    if fit(best) == fit(second):
        raise DataError(f"{anchor} names {name!r}, which could be {best} or {second}. Move one.")
    return best


def _place(directory: str) -> _Place:
    parts = parts_of(directory)[:-1]
    start = tuple(part for part in parts if part in ("", "..") or part.endswith(":"))
    return _Place(start, tuple(part for part in parts if part != "." and part not in start))


def _choose_root(folder: Folder, roots: dict[str, Hits], anchor: str, names: Sequence[str]) -> Hits:
    """The hits of the root that the anchor means, or of equal roots that share no name."""
    if len(roots) == 1:
        return next(iter(roots.values()))
    anchor_splits = splits_named(folder.parts(anchor))

    def plausible(root: str) -> tuple[bool, bool]:
        splits = splits_named(folder.parts(root))
        of_another_split = anchor_splits and splits and splits[0] not in anchor_splits
        return not of_another_split, not is_derived(folder, root)

    candidates = _best(list(roots), plausible)
    # A few samples copied from a directory do not compete with it.
    largest = max((roots[root] for root in candidates), key=len)
    candidates = [
        root
        for root in candidates
        if 2 * len(roots[root]) >= len(largest) or largest.keys().isdisjoint(roots[root])
    ]
    chosen: Hits = {}
    root_of: dict[int, str] = {}
    for root in sorted(_best(candidates, lambda root: _nearness(folder, root, anchor))):
        shared = next((index for index in roots[root] if index in chosen), None)
        if shared is None:
            chosen |= roots[root]
            root_of |= dict.fromkeys(roots[root], root)
            continue
        first = chosen[shared][0]
        second = roots[root][shared][0]
        if not is_within(root, root_of[shared]) and not os.path.samefile(first, second):
            raise DataError(
                f"{anchor} names {names[shared]!r}, which could be {first} or {second}. "
                "Put the labels beside their images, or move the other directory away."
            )
    # Some names may spell out a directory that others take for granted.
    directories = by_directory(files[0] for files in chosen.values())
    for hits in roots.values():
        for index, files in hits.items():
            if index not in chosen and os.path.dirname(files[0]) in directories:
                chosen[index] = files
    return chosen


def _best(roots: list[str], rank: Callable[[str], tuple]) -> list[str]:
    ranks = [rank(root) for root in roots]
    best = max(ranks)
    return [root for root, its_rank in zip(roots, ranks, strict=True) if its_rank == best]


def _nearness(folder: Folder, root: str, anchor: str) -> tuple[int, ...]:
    """How well a root goes with the anchor, by what counts most first."""
    root_parts = folder.parts(root)
    anchor_parts = tuple(part for part in folder.parts(anchor) if part not in LABEL_DIRS)
    num_shared = num_shared_parts([root_parts, anchor_parts])
    same_split = set(splits_named(root_parts)) & set(splits_named(anchor_parts))
    file_stem = os.path.splitext(os.path.basename(anchor))[0].casefold()
    anchor_names = {*anchor_parts, file_stem, *words_of(file_stem)}
    same_names = anchor_names.intersection(root_parts[num_shared:])
    beside = root == os.path.dirname(anchor) and os.path.isfile(anchor)
    usual_name = any(part in IMAGE_DIRS for part in root_parts)
    return num_shared, len(same_split), len(same_names), beside, usual_name
