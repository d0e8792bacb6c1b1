"""Checking image files against their annotations."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import numpy as np
import PIL.Image

from mmdet_ext.data.records import DataError, Image, Problem, Split

ORIENTATION = 0x0112  # EXIF; from 5 on it swaps width and height
UNREADABLE = (OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError)
DARK_16_BIT = 1 << 14
ROTATED = "images with an EXIF rotation that their boxes may not follow; save them without it"


class Facts(NamedTuple):
    size: tuple[int, int]  # as shown, after the EXIF rotation
    orientation: int
    brightest: int | None = None  # of a 16-bit image


def read_facts(path: str, decode: bool = True) -> Facts:
    try:
        with PIL.Image.open(path) as picture:
            orientation = picture.getexif().get(ORIENTATION, 1)
            size = picture.size[::-1] if orientation >= 5 else picture.size
            brightest = None
            if decode:
                picture.draft(None, (1, 1))  # a JPEG is still read to its end
                picture.load()
                if picture.format != "JPEG":
                    brightest = _brightest_of_16_bits(path)
    except UNREADABLE as error:
        raise DataError(f"{path} cannot be read: {error}") from None
    return Facts((size[0], size[1]), orientation, brightest)


@cache
def _facts_of_version(path: str, size: int, changed: int) -> Facts:
    """So that a command's check and its data set decode an unchanged image once between them."""
    return read_facts(path)


def _brightest_of_16_bits(path: str) -> int | None:
    import cv2  # which training reads with; slow to import

    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None or pixels.dtype not in (np.uint8, np.uint16):
        raise ValueError("OpenCV cannot load it as 8 or 16 bits")
    return int(pixels.max()) if pixels.dtype == np.uint16 else None


def upright_size(path: str) -> tuple[int, int]:
    return read_facts(path, decode=False).size


def missing_images(split: Split) -> list[Problem]:
    missing = [image.name for image in split.images if image.path is None]
    return (
        [Problem(split.file, "images that were not found", missing, fatal=True)] if missing else []
    )


def image_problems(
    split: Split, track: Callable[[Iterable, int], Iterable] = lambda results, count: results
) -> list[Problem]:
    """Decode every image. ``track`` wraps the results, given their number, to show progress."""

    def inspect(image: Image) -> Facts | Exception:
        try:
            file = os.stat(path := str(image.path))
            return _facts_of_version(path, file.st_size, file.st_ctime_ns)
        except (DataError, OSError) as error:
            return error

    present = [image for image in split.images if image.path]
    found: dict[str, list[str]] = defaultdict(list)
    deep = {}
    with ThreadPoolExecutor() as pool:
        for facts, image in zip(
            track(pool.map(inspect, present), len(present)), present, strict=True
        ):
            if isinstance(facts, Exception):
                found["unreadable images"].append(str(facts))
                continue
            stated, (width, height) = (image.width, image.height), facts.size
            # Only a size that the rotation changes shows which way the labeller saw the image.
            proved = facts.orientation >= 5 and width != height and stated == facts.size
            if facts.orientation > 1 and not (proved or split.sizes_from_images):
                found[ROTATED].append(image.name)
            elif stated != facts.size:
                sizes = f"{width}x{height}, stated as {image.width}x{image.height}"
                found["images of another size than stated"].append(f"{image.name} ({sizes})")
            if facts.brightest is not None:
                deep[image.name] = facts.brightest
    if deep and max(deep.values()) < DARK_16_BIT:
        text = f"16-bit images that reach only {max(deep.values())}, and so load nearly black"
        found[f"{text}; stretch them to 8 or 16 bits"] = list(deep)
    problems = [Problem(split.file, text, items, fatal=True) for text, items in found.items()]
    return missing_images(split) + problems
