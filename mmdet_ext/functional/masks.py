"""Instance masks: which regions to train on, their targets, and pasting predictions back."""

import math
import mmap

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_iou, roi_align


def choose_regions(
    proposals: Tensor, boxes: Tensor, min_iou: float, limit: int
) -> tuple[Tensor, Tensor]:
    """At most ``limit`` of the true boxes and the proposals that match one, and which one."""
    regions, matched = boxes, torch.arange(len(boxes), device=boxes.device)
    if len(boxes) and len(proposals):
        overlap, best = box_iou(proposals, boxes).max(1)
        good = overlap >= min_iou
        regions, matched = torch.cat([boxes, proposals[good]]), torch.cat([matched, best[good]])
    chosen = torch.randperm(len(regions), device=boxes.device)[:limit]
    return regions[chosen], matched[chosen]


def mask_targets(bitmaps: np.ndarray, which: Tensor, regions: Tensor, side: int) -> Tensor:
    """The bitmaps ``which`` (M,) of (G, H, W), each within its region: (M, side, side) of 0 and 1.

    Only a window round each region becomes floats, and goes to the device.
    """
    boxes, (rows, columns) = regions.tolist(), bitmaps.shape[1:]
    if not boxes:
        return regions.new_zeros(0, side, side)
    # Bilinear samples reach a pixel past each side, and a side may lie anywhere in its pixel.
    width = min(math.ceil(max(x2 - x1 for x1, _, x2, _ in boxes)) + 4, columns)
    height = min(math.ceil(max(y2 - y1 for _, y1, _, y2 in boxes)) + 4, rows)
    windows = torch.empty(len(boxes), 1, height, width, dtype=torch.float32)
    within: list[tuple[float, ...]] = []
    for window, index, (x1, y1, x2, y2) in zip(windows.numpy(), which.tolist(), boxes, strict=True):
        x, y = min(max(int(x1) - 1, 0), columns - width), min(max(int(y1) - 1, 0), rows - height)
        window[0] = bitmaps[index, y : y + height, x : x + width]
        within.append((len(within), x1 - x, y1 - y, x2 - x, y2 - y))
    pooled = roi_align(windows.to(regions), regions.new_tensor(within), side, aligned=True)
    return pooled[:, 0].ge_(0.5)


def blank_masks(count: int, shape: tuple[int, int], device: torch.device) -> Tensor:
    """False everywhere. On a CPU, only the pages that are later written take memory."""
    size = count * shape[0] * shape[1]
    if device.type != "cpu" or not size:
        return torch.zeros(count, *shape, dtype=torch.bool, device=device)
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    if hasattr(mmap, "MADV_NOHUGEPAGE"):
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    return torch.frombuffer(pages, dtype=torch.bool).view(count, *shape)


def box_window(box: list[float], shape: tuple[int, int]) -> tuple[slice, slice]:
    """The rows and columns of an image that a box's mask can reach."""
    x1, y1, x2, y2 = box
    rows, columns = (
        slice(min(max(math.floor(low) - 1, 0), size), min(max(math.ceil(high) + 1, 0), size))
        for low, high, size in ((y1, y2, shape[0]), (x1, x2, shape[1]))
    )
    return rows, columns


def paste_masks(chances: Tensor, boxes: Tensor, shape: tuple[int, int], threshold: float) -> Tensor:
    """Stretch each of the maps (M, S, S) over its box, touching no pixel elsewhere: (M, H, W)."""
    masks = blank_masks(len(boxes), shape, boxes.device)
    side = chances.shape[-1]
    cells = torch.arange(side, device=boxes.device) + 0.5
    pixels = torch.arange(max(shape), device=boxes.device)[:, None] + 0.5

    def bilinear(window: slice, low: float, high: float) -> Tensor:
        place = (pixels[window] - low) * (side / max(high - low, 1e-6))
        return (1 - (place - cells).abs()).relu()

    with torch.autocast(boxes.device.type, enabled=False):
        for mask, chance, box in zip(masks, chances.float(), boxes.tolist(), strict=True):
            rows, columns = box_window(box, shape)
            down, across = bilinear(rows, *box[1::2]), bilinear(columns, *box[::2])
            mask[rows, columns] = down @ chance @ across.T >= threshold
    return masks
