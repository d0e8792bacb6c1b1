"""The files under a data folder, and their text."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from pathlib import Path

from mmdet_ext.data.records import DataError, clean_name

IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".tif",
    ".tiff",
    ".webp",
    ".ppm",
    ".pgm",
)
TEXT_SUFFIXES = (".json", ".xml", ".txt", ".yaml", ".yml", ".data", ".names", ".labels")
MAX_JSON_BYTES = 4 << 30  # LVIS's training file has 1.1 GB
MAX_TEXT_BYTES = 64 << 20
HEAD_BYTES = 64 << 10

NEVER_DATA = ("__MACOSX", "site-packages")
# Where this package, mmdet and ultralytics write, and what shows that one of them did.
OUTPUT_FOLDERS = ("runs", "work_dirs", "predictions", "explained", "evaluations")
OUTPUT_SIGNS = re.compile(
    r".*\.(py|pth?|log)|(args|opt)\.yaml|(ids|results|evaluation)\.json|detect|segment|pose|obb"
)

Parts = tuple[str, ...]


def walk(root: str | Path, on_output: Callable[[str], object] | None = None) -> Iterator[str]:
    """Every file, in a fixed order, through links but not round them.

    Hidden files are passed over, and so are folders of training runs and predictions, with which
    ``on_output`` is called.
    """
    above: dict[str, tuple[str, ...]] = {os.fspath(root): ()}  # the real paths that lead to each
    for directory, children, names in os.walk(root, followlinks=True):
        chain = above.pop(directory)
        real = os.path.realpath(directory)
        if real in chain:
            children.clear()
            continue
        entered = []
        for child in sorted(children):
            path = os.path.join(directory, child)
            if child in OUTPUT_FOLDERS and _holds_output(path):
                if on_output:
                    on_output(path)
            elif not child.startswith(".") and child not in NEVER_DATA:
                entered.append(child)
                above[path] = (*chain, real)
        children[:] = entered
        prefix = os.path.join(directory, "")
        yield from (prefix + name for name in sorted(names) if not name.startswith("."))


def _holds_output(directory: str) -> bool:
    names = (name for _, children, files in os.walk(directory) for name in children + files)
    return any(OUTPUT_SIGNS.fullmatch(name) for name in names)


def read_limited(path: str, limit: int) -> bytes:
    """A file's bytes, unless it has more than ``limit``."""
    if (size := os.path.getsize(path)) > limit:
        raise DataError(f"{path} has {size:,} bytes, above the limit of {limit:,} for such a file.")
    return Path(path).read_bytes()


def to_text(raw: bytes, path: str, encoding: str | None = None) -> str:
    """Decode UTF-8 or UTF-16, or the encoding that the file declares."""
    try:
        return raw.decode(encoding or json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 15, 0) : error.end + 15]
        expected = encoding or "UTF-8"
        raise DataError(f"{path} is not {expected}, near {near!r}. Save it as UTF-8.") from None


def read_text(path: str) -> str:
    return to_text(read_limited(path, MAX_TEXT_BYTES), path)


def read_head(path: str) -> str:
    """Enough of a file's text to tell what kind of file it is."""
    with open(path, "rb") as file:
        raw = file.read(HEAD_BYTES)
    return raw.decode(json.detect_encoding(raw), errors="replace")


def folded(path: str) -> str:
    """A path as Windows would compare it."""
    return clean_name(path).casefold().replace("\\", "/")


def parts_of(path: str) -> Parts:
    return tuple(folded(path).split("/"))


def stem_of(path: str) -> str:
    """A file's name without its suffix, as Windows would compare it."""
    return clean_name(path.rpartition(os.sep)[2].rpartition(".")[0]).casefold()


def by_directory(paths: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for path in paths:
        groups[path.rpartition(os.sep)[0]].append(path)
    return dict(groups)


def num_shared_parts(paths: Iterable[Parts]) -> int:
    """How many parts all the paths begin with."""
    columns = zip(*paths, strict=False)
    return len(list(takewhile(lambda column: len(set(column)) == 1, columns)))


def ancestors(directory: str) -> list[str]:
    """A directory, and then each one above it."""
    return [directory, *map(str, Path(directory).parents)]


def is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(os.path.join(directory, ""))


class Folder:
    """An index of the images and text files under a directory.

    Args:
        root: The directory.
        given: The file that the user named in place of the directory, if any.
    """

    def __init__(self, root: str | Path, given: str | None = None) -> None:
        self.root = os.path.abspath(root)
        self.given = given
        self.images: list[str] = []
        self.texts: list[str] = []
        self.outputs: list[str] = []  # folders of runs and predictions, passed over
        self.images_in: dict[str, dict[str, list[str]]] = {}  # by directory and stem
        self.dirs_with_stem: dict[str, list[str]] = defaultdict(list)
        self.dirs_ending: dict[Parts, list[str]] = defaultdict(list)
        self.dir_names: set[str] = set()
        self._dirs_at: dict[Parts, list[str]] = defaultdict(list)
        self._real_dirs: dict[str, str] = {}
        self._versions: dict[str, int] = {}
        self.include(self.root)

    def include(self, top: str) -> None:
        """Add a directory that the data refers to, unless it is indexed already."""
        if any(is_within(top, known) for known in self._versions):
            return
        files, version = _scan(top, self.outputs.append)
        indexed = tuple(os.path.join(known, "") for known in self._versions)
        new = [path for path in files if not path.startswith(indexed)]
        self._versions[top] = version
        images = [path for path in new if path.lower().endswith(IMAGE_SUFFIXES)]
        self.images += images
        self.texts += [path for path in new if path.lower().endswith(TEXT_SUFFIXES)]
        self.dir_names.update(part for place in by_directory(new) for part in self.parts(place))
        for directory, paths in by_directory(images).items():
            by_stem = self.images_in[directory] = {}
            for path in paths:
                by_stem.setdefault(stem_of(path), []).append(path)
            for stem in by_stem:
                self.dirs_with_stem[stem].append(directory)
            parts = parts_of(directory)
            for start in range(len(parts)):
                self.dirs_ending[parts[start:]].append(directory)
            self._dirs_at[self.parts(directory)].append(directory)

    def is_current(self) -> bool:
        """Whether no file has been added, changed or removed since it was indexed."""
        return all(_scan(top)[1] == version for top, version in self._versions.items())

    def ending(self, *suffixes: str) -> list[str]:
        """The text files with one of the suffixes."""
        return [path for path in self.texts if path.lower().endswith(suffixes)]

    def name(self, path: str) -> str:
        """A path as seen from the root."""
        inner = path.removeprefix(self.root + os.sep)
        return inner if inner != path else os.path.relpath(path, self.root)

    def names(self, paths: Iterable[str]) -> list[str]:
        return [self.name(path) for path in paths]

    def parts(self, path: str) -> Parts:
        """The parts of a path below the root."""
        return () if path == self.root else parts_of(self.name(path))

    def image_dirs_at(self, parts: Parts) -> list[str]:
        """The directories of images at a place below the root, in any letter case."""
        return self._dirs_at.get(parts, [])

    def real(self, path: str) -> str:
        """One path for a file, whichever link to its directory it was reached through."""
        directory, _, name = path.rpartition(os.sep)
        if directory not in self._real_dirs:
            self._real_dirs[directory] = os.path.realpath(directory)
        return self._real_dirs[directory] + os.sep + name


def _scan(top: str, on_output: Callable[[str], object] | None = None) -> tuple[list[str], int]:
    """The images and text files under a directory, and a number that changes when they do."""
    files = []
    version = 0
    for path in walk(top, on_output):
        if path.lower().endswith(IMAGE_SUFFIXES + TEXT_SUFFIXES):
            try:
                status = os.stat(path)
            except OSError:  # a link to nothing
                continue
            files.append(path)
            version = hash((version, path, status.st_size, status.st_ctime_ns))
    return files, version
