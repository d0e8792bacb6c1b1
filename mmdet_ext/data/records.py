"""What every format is read into. N counts a split's objects."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from mmdet_ext.errors import UserError

OBJECT_COLUMNS = ("img_inds", "labels", "bboxes", "crowd", "areas", "ids", "masks")


class DataError(UserError, ValueError):
    """Data that cannot be used. The message names the file and the cause."""


class Problem(NamedTuple):
    """Something that ``check`` reports."""

    file: str
    text: str
    items: Sequence[str] = ()  # the annotations or images that have it
    fatal: bool = False  # training would be wrong
    trips_stock: bool = False  # harmless here, but not with mmdet's CocoDataset and CocoMetric

    def describe(self, most: int | None = 10) -> str:
        """One line, with up to ``most`` of the items."""
        if not self.items:
            return f"{self.file}: {self.text}"
        more = ", ..." if most is not None and len(self.items) > most else ""
        return f"{self.file}: {self.text} ({len(self.items)}): {', '.join(self.items[:most])}{more}"


class Image(NamedTuple):
    """An image of a split."""

    name: str  # COCO's file_name, or else the path within the folder
    path: str | None  # None if no such file was found
    width: int
    height: int


@dataclass(frozen=True)
class Split:
    """The images of train, val or test, and a column for each property of their objects."""

    file: str
    classes: list[str]
    images: list[Image]
    img_inds: np.ndarray  # (N,) indices into images
    labels: np.ndarray  # (N,) indices into classes
    bboxes: np.ndarray  # (N, 4) x1, y1, x2, y2
    crowd: np.ndarray  # (N,) bool
    areas: np.ndarray  # (N,) NaN where the file gives none that can be true
    ids: np.ndarray  # (N,) objects: how the file names each
    masks: np.ndarray  # (N,) objects, for parse_mask
    upright: bool = False  # the format defines boxes on the image after its EXIF rotation
    origin: str = ""  # what was taken for this split, in words
    problems: list[Problem] = field(default_factory=list)

    def objects(self, keep: np.ndarray) -> "Split":
        """The split with the objects of a mask (N,)."""
        if keep.all():
            return self
        inds = np.flatnonzero(keep)
        columns = {name: getattr(self, name).take(inds, axis=0) for name in OBJECT_COLUMNS}
        return replace(self, **columns)

    def only_images(self, keep: np.ndarray) -> "Split":
        """The split with the images of a mask, and their objects."""
        part = self.objects(keep[self.img_inds])
        images = [image for image, kept in zip(self.images, keep, strict=True) if kept]
        new_inds = keep.cumsum() - 1
        return replace(part, images=images, img_inds=new_inds[part.img_inds])

    def img_sizes(self) -> np.ndarray:
        """The width and height of each image."""
        widths = [image.width for image in self.images]
        heights = [image.height for image in self.images]
        return np.array([widths, heights], float).T

    def class_counts(self, crowd: bool = False) -> np.ndarray:
        """The number of ordinary objects, or of crowds, in each class."""
        return np.bincount(self.labels[self.crowd == crowd], minlength=len(self.classes))

    def named(self, which: np.ndarray) -> list[str]:
        """How a message names the objects of a mask (N,)."""
        pairs = zip(self.ids[which], self.img_inds[which], strict=True)
        return [f"{id_} in {self.images[img_ind].name}" for id_, img_ind in pairs]


class Reading(NamedTuple):
    """What a format's reader makes of a folder."""

    splits: dict[str, Split]  # train, and whichever of val and test the folder has
    classes_origin: str  # what was taken for the classes, in words
    declares_val: bool  # a file says what val is, and not only a folder's name
    label_files: list[str]  # those that are used
    left_out: dict[str, str]  # why an image or a label file is not used
    problems: list[Problem]


def problems_with(
    file: str, text: str, items: Iterable[str], fatal: bool = False, trips_stock: bool = False
) -> list[Problem]:
    """One problem for all the items, or none if there are no items."""
    listed = list(items)
    return [Problem(file, text, listed, fatal, trips_stock)] if listed else []


def objects_array(values: Sequence[Any]) -> np.ndarray:
    """A column of Python objects, even if they are lists of one length."""
    return np.fromiter(values, object, len(values))


def clean_name(name: object) -> str:
    """macOS and Windows compose accents differently, and people leave spaces of every kind."""
    return " ".join(unicodedata.normalize("NFC", str(name)).replace("\0", "").split())
