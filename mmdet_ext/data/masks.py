"""Masks in COCO's forms: an RLE, or a list of polygons."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

FEWEST_COORDINATES = 6  # of a polygon


def parse_mask(stored: Any) -> list | dict | None:
    """An entry of ``Split.masks`` as an RLE, or as its polygons of at least three points.

    A COCO file's masks are stored as JSON until they are needed. None if there is no mask.
    """
    mask = msgspec.json.decode(stored) if isinstance(stored, msgspec.Raw) else stored
    if isinstance(mask, dict):
        return mask if mask.get("counts") and mask.get("size") else None
    if not isinstance(mask, list):
        return None
    return [polygon for polygon in mask if _is_polygon(polygon)] or None


def _is_polygon(values: Any) -> bool:
    return isinstance(values, list) and len(values) >= FEWEST_COORDINATES and len(values) % 2 == 0


def mask_bbox(mask: list | dict) -> list[float]:
    """The x, y, width and height of a parsed mask."""
    if isinstance(mask, dict):
        from pycocotools import mask as rle

        height, width = mask["size"]
        if isinstance(mask["counts"], list):
            mask = rle.frPyObjects(mask, height, width)
        return rle.toBbox(mask).tolist()
    points = np.array([value for polygon in mask for value in polygon], float).reshape(-1, 2)
    return np.concatenate([points.min(0), np.ptp(points, axis=0)]).tolist()


def coco_fields(mask: np.ndarray) -> dict[str, Any]:
    """What a COCO annotation says of the object with a boolean mask (H, W), beside its ids."""
    from pycocotools import mask as rle

    encoded = rle.encode(np.asfortranarray(mask, np.uint8))
    return dict(
        bbox=rle.toBbox(encoded).tolist(),
        area=int(mask.sum()),
        iscrowd=0,
        segmentation=dict(size=encoded["size"], counts=encoded["counts"].decode()),
    )


def outline(bbox: Sequence[float]) -> list[list[float]]:
    """A box as a mask of one polygon."""
    x1, y1, x2, y2 = bbox
    return [[x1, y1, x2, y1, x2, y2, x1, y2]]
