"""The files under a data folder, and finding the image that an annotation means."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from mmdet_ext.data.records import DataError, clean_name

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp")
NOT_DATA = ("__MACOSX", "work_dirs", "runs", "predictions", "explained", "site-packages")
MAX_JSON_BYTES = 4 << 30  # LVIS's training file has 1.1 GB
MAX_TEXT_BYTES = 64 << 20
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")


def walk(root: str | Path) -> Iterator[str]:
    """Every file, in a fixed order, through links but not round them."""
    seen = set()
    for folder, folders, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(f for f in folders if not f.startswith(".") and f not in NOT_DATA)
        yield from (folder + os.sep + name for name in sorted(names) if not name.startswith("."))


def read_limited(path: str, limit: int) -> bytes:
    if (size := os.path.getsize(path)) > limit:
        raise DataError(f"{path} has {size:,} bytes, above the limit of {limit:,} for such a file.")
    return Path(path).read_bytes()


def to_text(raw: bytes, path: str) -> str:
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 15, 0) : error.end + 15]
        raise DataError(f"{path} is not UTF-8, near {near!r}. Save it as UTF-8.") from None


def read_text(path: str) -> str:
    return to_text(read_limited(path, MAX_TEXT_BYTES), path)


def parts_of(path: str) -> list[str]:
    """A path's parts as Windows would compare them."""
    return clean_name(path).casefold().replace("\\", "/").split("/")


def stem_of(path: str) -> str:
    return os.path.splitext(parts_of(path)[-1])[0]


class Folder:
    def __init__(self, root: str | Path) -> None:
        self.root = str(root)
        self.files = list(walk(root))
        self.images = self.ending(*IMAGE_SUFFIXES)
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for path in self.images:
            self._by_stem[stem_of(path)].append(path)

    def ending(self, *suffixes: str) -> list[str]:
        return [path for path in self.files if path.lower().endswith(suffixes)]

    def split_of(self, path: str) -> str | None:
        """The split that the innermost telling word of a path names."""
        words = re.findall("[a-z]+", path.removeprefix(self.root).lower())
        return next((SPLITS[word] for word in reversed(words) if word in SPLITS), None)

    def find_image(self, name: str, source: str, any_suffix: bool = False) -> str | None:
        """The image that the file ``source`` calls ``name``.

        Among several of that name it is the one that shares most of the path given, then the
        split, then the names of folders.
        """
        wanted, found = parts_of(name), self._by_stem.get(stem_of(name), [])
        if not any_suffix:
            suffix = os.path.splitext(wanted[-1])[1]
            found = [path for path in found if path.lower().endswith(suffix)]
        if len(found) < 2:
            return found[0] if found else None

        def fit(path: str) -> tuple[int, ...]:
            parts = parts_of(path)
            tail = sum(takewhile(bool, map(str.__eq__, parts[-2::-1], wanted[-2::-1])))
            same_split = self.split_of(os.path.dirname(path)) == self.split_of(source)
            folders = len(set(parts[:-1]) & set(parts_of(source)[:-1]))
            photo = "segmentation" not in parts[-2] and "mask" not in parts[-2]
            return tail, same_split, folders, photo, -len(parts), path.endswith(name)

        best, second = sorted(found, key=fit, reverse=True)[:2]
        if fit(best) == fit(second):
            raise DataError(f"{source} names {name!r}, which could be {best} or {second}.")
        return best
