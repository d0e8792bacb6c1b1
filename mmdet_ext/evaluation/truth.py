"""A split's objects, image by image, as they are matched with detections. G counts an image's."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as rle

from mmdet_ext.data.masks import outline, parse_mask
from mmdet_ext.data.records import Image, Split


class ImageTruth(NamedTuple):
    """The objects of one image."""

    image: Image
    bboxes: np.ndarray  # (G, 4) x1, y1, x2, y2
    labels: np.ndarray  # (G,) as the model numbers the classes
    crowd: np.ndarray  # (G,) bool
    areas: np.ndarray  # (G,) by which COCO calls an object small, medium or large
    masks: np.ndarray  # (G,) objects, for parse_mask

    def encoded_masks(self) -> list[dict[str, Any]]:
        """Each object's mask as compressed run lengths. A crowd without one fills its box."""
        return [
            _encode(parse_mask(mask) or outline(bbox), self.image)
            for mask, bbox in zip(self.masks, self.bboxes.tolist(), strict=True)
        ]


def truth_by_image(split: Split, model_labels: Sequence[int]) -> list[ImageTruth]:
    """Group a split's objects by image.

    Args:
        split: The images and their objects.
        model_labels: The model's label for each of the split's classes.
    """
    labels = np.asarray(model_labels, int)[split.labels]
    areas = _areas(split)
    order = np.argsort(split.img_inds, kind="stable")
    starts = np.searchsorted(split.img_inds[order], np.arange(1, len(split.images)))
    return [
        ImageTruth(
            image=image,
            bboxes=split.bboxes[inds],
            labels=labels[inds],
            crowd=split.crowd[inds],
            areas=areas[inds],
            masks=split.masks[inds],
        )
        for image, inds in zip(split.images, np.split(order, starts), strict=False)
    ]


def _areas(split: Split) -> np.ndarray:
    """Each object's area: as the file gives it, or else of its mask, or else of its box."""
    is_unknown = np.isnan(split.areas)
    bbox_areas = (split.bboxes[:, 2:] - split.bboxes[:, :2]).prod(axis=1)
    areas = np.where(is_unknown, bbox_areas, split.areas)
    for ind in np.flatnonzero(is_unknown):
        if mask := parse_mask(split.masks[ind]):
            areas[ind] = rle.area(_encode(mask, split.images[split.img_inds[ind]]))
    return areas


def _encode(mask: list | dict, image: Image) -> dict[str, Any]:
    """Compress a COCO mask: polygons, plain run lengths or compressed ones."""
    if isinstance(mask, list):
        return rle.merge(rle.frPyObjects(mask, image.height, image.width))
    if isinstance(mask["counts"], list):
        return rle.frPyObjects(mask, image.height, image.width)
    return mask
