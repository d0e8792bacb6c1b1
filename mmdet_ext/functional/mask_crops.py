"""Masks that are stored only round their object, since a large image may hold thousands."""

import math
import tempfile
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmdet_ext.functional.masks import blank_masks, box_window

# The system refuses to reserve more than its memory, however little of that is then written.
MAX_RESERVED_BYTES = 1 << 32


class MaskCrop(NamedTuple):
    """A mask that is False outside a rectangle."""

    pixels: np.ndarray  # (h, w) booleans
    left: int
    top: int

    @property
    def window(self) -> tuple[slice, slice]:
        """The rows and columns of the image that it covers."""
        height, width = self.pixels.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)

    def moved(self, dx: int, dy: int) -> "MaskCrop":
        return MaskCrop(self.pixels, self.left + dx, self.top + dy)


def mask_crops_of(instances: Any) -> list[MaskCrop]:
    """The ``mask_crops`` of detections; else their ``masks``, copied round each box; else none."""
    if "mask_crops" in instances:
        return instances["mask_crops"]
    if "masks" not in instances:
        return []
    _, img_h, img_w = instances["masks"].shape
    crops = []
    for mask, bbox in zip(instances["masks"], instances["bboxes"].tolist(), strict=True):
        rows, columns = box_window(bbox, (img_h, img_w))
        pixels = mask[rows, columns].numpy(force=True).astype(bool)
        crops.append(MaskCrop(pixels, columns.start, rows.start))
    return crops


def join_crops(crops: Sequence[MaskCrop]) -> MaskCrop:
    """The union of one or more masks."""
    left = min(crop.left for crop in crops)
    top = min(crop.top for crop in crops)
    windows = [crop.moved(-left, -top).window for crop in crops]
    height = max(rows.stop for rows, _ in windows)
    width = max(columns.stop for _, columns in windows)
    pixels = np.zeros((height, width), bool)
    for crop, window in zip(crops, windows, strict=True):
        pixels[window] |= crop.pixels
    return MaskCrop(pixels, left, top)


def paste_crops(crops: Sequence[MaskCrop], img_shape: tuple[int, int]) -> Tensor:
    """Whole masks (N, H, W) on the CPU, of which only the rows with an object take memory."""
    shape = (len(crops), *img_shape)
    if math.prod(shape) <= MAX_RESERVED_BYTES:
        masks = blank_masks(len(crops), img_shape, torch.device("cpu"))
    else:
        with tempfile.TemporaryFile() as sparse_file:
            masks = torch.from_numpy(np.memmap(sparse_file, bool, "w+", shape=shape))
    for mask, crop in zip(masks.numpy(), crops, strict=True):
        mask[crop.window] = crop.pixels
    return masks
