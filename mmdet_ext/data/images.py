"""Checking image files against their annotations. Training loads them with OpenCV."""

import hashlib
import io
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image

from mmdet_ext.data.records import DataError, Image, Problem, Split, problems_with

ORIENTATION_TAG = 0x0112  # EXIF
TURNING = range(2, 9)  # the orientations that move pixels
TRANSPOSING = range(5, 9)  # and those that also swap width and height
JPEG_END = b"\xff\xd9"
DARK_16_BIT = 1 << 14
UNREADABLE = (OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError)

# Wraps results, given their number and a title, to show progress.
Track = Callable[[Iterable, int, str], Iterable]


class Facts(NamedTuple):
    """An image as training loads it."""

    size: tuple[int, int]  # width and height, after the EXIF rotation
    orientation: int | None
    brightest: int | None  # of a 16-bit image
    digest: bytes  # of the file


@contextmanager
def _reading(path: str) -> Iterator[None]:
    """Turns what the decoders raise into a ``DataError`` that names the file."""
    import cv2  # slow to import

    try:
        yield
    except PIL.UnidentifiedImageError:
        raise DataError(f"{path} cannot be read: it is not an image.") from None
    except (*UNREADABLE, cv2.error) as error:
        raise DataError(f"{path} cannot be read: {error}") from None


def decode_image(path: str) -> tuple[bytes, np.ndarray]:
    """A file's bytes, and its gray or BGR pixels of 8 or 16 bits, after the EXIF rotation."""
    import cv2

    with _reading(path):
        raw = Path(path).read_bytes()
        with PIL.Image.open(io.BytesIO(raw)) as picture:
            if picture.format == "JPEG" and not raw.endswith(JPEG_END):
                picture.load()  # it may be cut off, which OpenCV 4 lets pass
        flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
        pixels = cv2.imdecode(np.frombuffer(raw, np.uint8), flags)
    if pixels is None or pixels.dtype not in (np.uint8, np.uint16):
        raise DataError(f"{path} cannot be read: OpenCV cannot load it as 8 or 16 bits.")
    return raw, pixels


def read_facts(path: str) -> Facts:
    """Decode an image, or raise a ``DataError`` that says why training could not."""
    raw, pixels = decode_image(path)
    with _reading(path), PIL.Image.open(io.BytesIO(raw)) as picture:
        orientation = picture.getexif().get(ORIENTATION_TAG)
    height, width = pixels.shape[:2]
    brightest = int(pixels.max()) if pixels.dtype == np.uint16 else None
    return Facts((width, height), orientation, brightest, hashlib.sha256(raw).digest())


def _remembered_facts(path: str) -> Facts:
    """So that a command's check and its data sets decode an unchanged image once between them."""
    status = os.stat(path)
    return _facts_of_version(path, status.st_size, status.st_ctime_ns)


@cache
def _facts_of_version(path: str, size: int, changed: int) -> Facts:
    return read_facts(path)


def loaded_size(path: str) -> tuple[int, int]:
    """The width and height that training will see.

    OpenCV tells a size only by decoding, so it is asked only if the header has a rotation: what
    that does depends on the file's format and on the library.
    """
    try:
        with PIL.Image.open(path) as picture:
            # The base class reads what the header held; a PNG's own method would decode it.
            if PIL.Image.Image.getexif(picture).get(ORIENTATION_TAG) not in TURNING:
                return picture.size
    except UNREADABLE as error:
        raise DataError(f"{path} cannot be read: {error}") from None
    return _remembered_facts(path).size


def missing_images(split: Split) -> list[Problem]:
    """The images that a split names, but that were not found."""
    missing = (image.name for image in split.images if image.path is None)
    return problems_with(split.file, "images that were not found", missing, fatal=True)


def image_problems(splits: Mapping[str, Split], track: Track | None = None) -> list[Problem]:
    """Decode every image, to find those that are damaged, unlike their annotations, or copies."""
    problems = []
    facts: dict[str, dict[Image, Facts]] = {}
    for name, split in splits.items():
        present = [image for image in split.images if image.path]
        with ThreadPoolExecutor() as pool:
            results: Iterable = pool.map(_facts_or_error, present)
            if track:
                results = track(results, len(present), f"Reading {name} images")
            found = list(zip(present, results, strict=True))
        errors = (result for _, result in found if isinstance(result, str))
        facts[name] = {image: result for image, result in found if isinstance(result, Facts)}
        problems += problems_with(split.file, "unreadable images", errors, fatal=True)
        problems += _size_problems(split, facts[name]) + _too_dark(split, facts[name])
    for name in splits:
        if name != "train" and "train" in splits:
            problems += _copies(name, splits[name], facts[name], facts["train"])
    return problems


def _facts_or_error(image: Image) -> Facts | str:
    try:
        return _remembered_facts(str(image.path))
    except (DataError, OSError) as error:
        return str(error)


def _size_problems(split: Split, facts: dict[Image, Facts]) -> list[Problem]:
    rotated, resized = [], []
    for image, found in facts.items():
        width, height = found.size
        as_stated = found.size == (image.width, image.height)
        # Only a size that the rotation changes shows which way the labeler saw the image.
        shown_upright = found.orientation in TRANSPOSING and width != height and as_stated
        if found.orientation in TURNING and not (split.upright or shown_upright):
            rotated.append(image.name)
        elif not as_stated:
            resized.append(
                f"{image.name} ({width}x{height}, stated as {image.width}x{image.height})"
            )
    text = "images with an EXIF rotation that their boxes may not follow; save them without it"
    problems = problems_with(split.file, text, rotated, fatal=True)
    text = "images of another size than stated"
    return problems + problems_with(split.file, text, resized, fatal=True)


def _too_dark(split: Split, facts: dict[Image, Facts]) -> list[Problem]:
    deep = {image.name: one.brightest for image, one in facts.items() if one.brightest is not None}
    if not deep or max(deep.values()) >= DARK_16_BIT:
        return []
    text = (
        f"16-bit images that reach only {max(deep.values())}, and so load nearly black; "
        "stretch them to 8 or 16 bits"
    )
    return problems_with(split.file, text, deep, fatal=True)


def _copies(
    name: str, split: Split, facts: dict[Image, Facts], train: dict[Image, Facts]
) -> list[Problem]:
    """The images of val or test that are in train too, under another path."""
    originals = defaultdict(list)
    for image, found in train.items():
        originals[found.digest].append(image)
    train_paths = {image.path for image in train}
    copies = [
        f"{image.name} = {originals[found.digest][0].name}"
        for image, found in facts.items()
        if found.digest in originals and image.path not in train_paths
    ]
    text = (
        f"of {name}'s {len(split.images):,} images, copies of ones in train, which flatter the AP"
    )
    return problems_with(split.file, text, copies)
