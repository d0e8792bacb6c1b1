"""Keeping the split that was made for a run. Images are known by content, so they may move."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mmdet_ext.data.records import OBJECT_COLUMNS, DataError, Image, Split
from mmdet_ext.data.source import Source


class KeptSplit(msgspec.Struct):
    """The digests of the images on each side."""

    made: bool  # val was held out of train, and not declared by the data
    train: list[str]
    val: list[str]

    def leaked(self, split: Split) -> list[str]:
        """The names of a split's images that were trained on, and never were in val."""
        trained_on = set(self.train) - set(self.val)
        images = zip(split.images, image_digests(split), strict=True)
        return [image.name for image, digest in images if digest in trained_on]


def read_kept_split(path: str | Path) -> KeptSplit:
    """Read a run's ``split.json``."""
    try:
        return msgspec.json.decode(Path(path).read_bytes(), type=KeptSplit)
    except (OSError, msgspec.DecodeError) as error:
        raise DataError(f"{path} cannot be read as the split of a run: {error}") from None


def image_digests(split: Split) -> list[str]:
    """A short digest of each image's file, or "" for one that is missing."""
    return [
        hashlib.sha256(Path(image.path).read_bytes()).hexdigest()[:16] if image.path else ""
        for image in split.images
    ]


def with_kept_split(source: Source, kept: KeptSplit) -> Source:
    """The data with each known image on its old side. A declared split stays as it is declared."""
    if not source.made_split:
        return source
    train = source.splits["train"]
    pooled = joined([train, source.splits["val"]])
    digests = image_digests(pooled)
    was_train = np.isin(digests, kept.train)
    was_val = np.isin(digests, kept.val)
    is_drawn = np.arange(len(digests)) >= len(train.images)
    # A new image, or one with a copy on each side, goes where it was drawn.
    is_val = np.where(was_train == was_val, is_drawn, was_val)
    val = replace(pooled.only_images(is_val), origin="the images that the run held out")
    return source._replace(splits=source.splits | dict(train=pooled.only_images(~is_val), val=val))


def joined(splits: list[Split]) -> Split:
    """Splits with the same classes as one."""
    images: list[Image] = []
    parts = []
    for split in splits:
        parts.append(replace(split, img_inds=split.img_inds + len(images)))
        images += split.images
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in OBJECT_COLUMNS
    }
    return replace(splits[0], images=images, **columns)
