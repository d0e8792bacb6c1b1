"""Finding the images and videos among the files and folders that a user names."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mmdet_ext.data.files import IMAGE_SUFFIXES, walk

PREDICTED_SUFFIXES = (*IMAGE_SUFFIXES, ".avif", ".gif", ".jp2", ".pbm", ".pnm")
VIDEO_SUFFIXES = (
    ".3gp",
    ".avi",
    ".flv",
    ".m4v",
    ".mkv",
    ".mov",
    ".mp4",
    ".mpeg",
    ".mpg",
    ".mts",
    ".ogv",
    ".ts",
    ".webm",
    ".wmv",
)


class FoundFiles(NamedTuple):
    images: list[str]
    videos: list[str]
    others: list[str]  # files in the folders that are neither
    output_folders: list[str]  # of runs and predictions, which were not entered


def find_files(paths: Iterable[str | Path]) -> FoundFiles:
    """Sort the given files and those under the given folders by kind, each once.

    A file that is named itself counts as an image, unless it has a video's suffix.
    """
    found = FoundFiles(images=[], videos=[], others=[], output_folders=[])
    seen = set()
    for path in paths:
        is_folder = os.path.isdir(path)
        for file in walk(path, found.output_folders.append) if is_folder else [str(path)]:
            if file in seen:
                continue
            seen.add(file)
            if file.lower().endswith(VIDEO_SUFFIXES):
                found.videos.append(file)
            elif file.lower().endswith(PREDICTED_SUFFIXES) or not is_folder:
                found.images.append(file)
            else:
                found.others.append(file)
    return found


def image_files(paths: str | Path | Iterable[str | Path]) -> list[str]:
    """The given image files, and those under the given folders, each once."""
    return find_files([paths] if isinstance(paths, str | Path) else paths).images
