"""What every format is read into. N counts a split's objects."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from mmdet_ext.errors import UserError


class DataError(UserError, ValueError):
    """Data that cannot be used. The message names the file and the cause."""


class Problem(NamedTuple):
    file: str
    text: str
    items: Sequence[str] = ()  # the annotations or images that have it
    fatal: bool = False  # training would be wrong
    trips_stock: bool = False  # harmless here, but not with mmdet's CocoDataset and CocoMetric

    def describe(self, most: int | None = 10) -> str:
        if not self.items:
            return f"{self.file}: {self.text}"
        more = ", ..." if most is not None and len(self.items) > most else ""
        return f"{self.file}: {self.text} ({len(self.items)}): {', '.join(self.items[:most])}{more}"


class Image(NamedTuple):
    name: str  # as the annotations give it
    path: str | None  # None if no such file was found
    width: int
    height: int


@dataclass(frozen=True)
class Split:
    file: str
    classes: list[str]
    images: list[Image]
    img_inds: np.ndarray  # (N,) indices into images
    labels: np.ndarray  # (N,) indices into classes
    bboxes: np.ndarray  # (N, 4) x1, y1, x2, y2
    crowd: np.ndarray  # (N,)
    areas: np.ndarray  # (N,) NaN where the file gives none that can be true
    ids: np.ndarray  # (N,) objects: how the file names each
    masks: np.ndarray  # (N,) objects: the JSON of a COCO segmentation, not yet parsed
    sizes_from_images: bool = False  # the annotations do not state them
    problems: list[Problem] = field(default_factory=list)

    def objects(self, keep: np.ndarray) -> "Split":
        columns = ("img_inds", "labels", "bboxes", "crowd", "areas", "ids", "masks")
        return replace(self, **{name: getattr(self, name)[keep] for name in columns})

    def only_images(self, keep: np.ndarray) -> "Split":
        part = self.objects(keep[self.img_inds])
        images = [image for image, kept in zip(self.images, keep, strict=True) if kept]
        return replace(part, images=images, img_inds=(keep.cumsum() - 1)[part.img_inds])

    def img_sizes(self) -> np.ndarray:
        """The width and height of each image."""
        return np.array([image[2:] for image in self.images], float).reshape(-1, 2)

    def named(self, which: np.ndarray) -> list[str]:
        pairs = zip(self.ids[which], self.img_inds[which], strict=True)
        return [f"{id_} in {self.images[image].name}" for id_, image in pairs]


def objects_array(values: Sequence[Any]) -> np.ndarray:
    return np.fromiter(values, object, len(values))


def clean_name(name: object) -> str:
    """macOS and Windows compose accents differently, and people leave spaces of every kind."""
    return " ".join(unicodedata.normalize("NFC", str(name)).replace("\0", "").split())
