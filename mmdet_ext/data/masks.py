"""Masks in COCO's forms: an RLE, or a list of polygons."""

from collections.abc import Sequence
from typing import Any

import msgspec


def parse_mask(raw: Any) -> list | dict | None:
    """An RLE, or the polygons that have at least three points; None if there is neither."""
    mask = msgspec.json.decode(raw)
    if isinstance(mask, dict):
        return mask if mask.get("counts") and mask.get("size") else None
    polygons = mask if isinstance(mask, list) else []
    return [p for p in polygons if isinstance(p, list) and len(p) >= 6 and len(p) % 2 == 0] or None


def outline(box: Sequence[float]) -> list[list[float]]:
    x1, y1, x2, y2 = box
    return [[x1, y1, x2, y1, x2, y2, x1, y2]]
