"""Instance masks: which RoIs to train on, their targets, and pasting predictions back.

S is the side of a predicted mask, 28 by default.
"""

import math
import mmap

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_iou, roi_align

# Bilinear samples reach a pixel past each side of a box, and a side may lie anywhere in its pixel.
WINDOW_MARGIN = 2
MIN_BOX_SIDE = 1e-6  # of a denominator


def sample_rois(
    proposals: Tensor, gt_bboxes: Tensor, min_iou: float, max_rois: int
) -> tuple[Tensor, Tensor]:
    """Draw one image's RoIs from its ground-truth boxes and the proposals that match one.

    Args:
        proposals: (P, 4).
        gt_bboxes: (G, 4).
        min_iou: A proposal's least IoU with a ground-truth box.
        max_rois: The most to draw.

    Returns:
        The RoIs (M, 4), and the index (M,) of each one's ground-truth box.
    """
    rois = gt_bboxes
    gt_inds = torch.arange(len(gt_bboxes), device=gt_bboxes.device)
    if len(gt_bboxes) and len(proposals):
        max_ious, matched_gt_inds = box_iou(proposals, gt_bboxes).max(1)
        is_pos = max_ious >= min_iou
        rois = torch.cat([rois, proposals[is_pos]])
        gt_inds = torch.cat([gt_inds, matched_gt_inds[is_pos]])
    sampled = torch.randperm(len(rois), device=rois.device)[:max_rois]
    return rois[sampled], gt_inds[sampled]


def mask_targets(gt_masks: np.ndarray, gt_inds: Tensor, rois: Tensor, mask_size: int) -> Tensor:
    """mmdet's ``BitmapMasks.crop_and_resize``, without turning whole masks into floats.

    Only a window round each RoI is converted, and goes to the device.

    Args:
        gt_masks: (G, H, W) of 0 and 1.
        gt_inds: (M,), each RoI's mask.
        rois: (M, 4), in pixels of the masks.
        mask_size: S.

    Returns:
        (M, S, S) of 0 and 1.
    """
    if len(rois) == 0:
        return rois.new_zeros(0, mask_size, mask_size)
    img_h, img_w = gt_masks.shape[1:]
    bboxes = rois.tolist()
    max_w = max(x2 - x1 for x1, _, x2, _ in bboxes)
    max_h = max(y2 - y1 for _, y1, _, y2 in bboxes)
    window_w = min(math.ceil(max_w) + 2 * WINDOW_MARGIN, img_w)
    window_h = min(math.ceil(max_h) + 2 * WINDOW_MARGIN, img_h)

    windows = torch.empty(len(bboxes), 1, window_h, window_w, dtype=torch.float32)
    window_arrays = windows.numpy()
    window_rois = []  # as roi_align takes them: the window's index, then the box within it
    for i, gt_ind in enumerate(gt_inds.tolist()):
        x1, y1, x2, y2 = bboxes[i]
        left = _clip(int(x1) - 1, img_w - window_w)
        top = _clip(int(y1) - 1, img_h - window_h)
        window_arrays[i, 0] = gt_masks[gt_ind, top : top + window_h, left : left + window_w]
        window_rois.append((i, x1 - left, y1 - top, x2 - left, y2 - top))
    resized = roi_align(windows.to(rois), rois.new_tensor(window_rois), mask_size, aligned=True)
    return resized[:, 0].ge_(0.5)


def blank_masks(num_masks: int, img_shape: tuple[int, int], device: torch.device) -> Tensor:
    """(num_masks, H, W), False everywhere."""
    img_h, img_w = img_shape
    num_bytes = num_masks * img_h * img_w
    if device.type != "cpu" or num_bytes == 0:
        return torch.zeros(num_masks, img_h, img_w, dtype=torch.bool, device=device)
    # Masks are most of a prediction's memory, and of a mapping only the written pages take any:
    # 13 MB for 100 masks at 800 x 1,333, where torch.zeros and np.zeros take 105 MB.
    pages = mmap.mmap(-1, num_bytes, access=mmap.ACCESS_COPY)
    if hasattr(mmap, "MADV_NOHUGEPAGE"):  # on Linux
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    return torch.frombuffer(pages, dtype=torch.bool).view(num_masks, img_h, img_w)


def box_window(bbox: list[float], img_shape: tuple[int, int]) -> tuple[slice, slice]:
    """The rows and columns of an image that a box's mask can reach."""
    x1, y1, x2, y2 = bbox
    img_h, img_w = img_shape
    rows = slice(_clip(math.floor(y1) - 1, img_h), _clip(math.ceil(y2) + 1, img_h))
    columns = slice(_clip(math.floor(x1) - 1, img_w), _clip(math.ceil(x2) + 1, img_w))
    return rows, columns


def paste_masks(
    mask_probs: Tensor, bboxes: Tensor, img_shape: tuple[int, int], threshold: float
) -> Tensor:
    """Stretch each predicted mask over its box, as ``FCNMaskHead`` does, touching no other pixel.

    Args:
        mask_probs: (M, S, S).
        bboxes: (M, 4), in pixels of the image.
        img_shape: Its height and width.
        threshold: The least probability of a pixel of the object.

    Returns:
        (M, H, W) booleans.
    """
    masks = blank_masks(len(bboxes), img_shape, bboxes.device)
    mask_size = mask_probs.shape[-1]
    cell_centers = torch.arange(mask_size, device=bboxes.device) + 0.5
    pixel_centers = torch.arange(max(img_shape), device=bboxes.device)[:, None] + 0.5

    def linear_weights(pixels: slice, start: float, end: float) -> Tensor:
        """(pixels, S): along one axis, how much each pixel takes from each cell of the mask."""
        in_cells = (pixel_centers[pixels] - start) * (mask_size / max(end - start, MIN_BOX_SIDE))
        return (1 - (in_cells - cell_centers).abs()).relu()

    with torch.autocast(bboxes.device.type, enabled=False):
        for mask, probs, bbox in zip(masks, mask_probs.float(), bboxes.tolist(), strict=True):
            x1, y1, x2, y2 = bbox
            rows, columns = box_window(bbox, img_shape)
            resized = linear_weights(rows, y1, y2) @ probs @ linear_weights(columns, x1, x2).T
            mask[rows, columns] = resized >= threshold
    return masks


def _clip(value: int, limit: int) -> int:
    return min(max(value, 0), limit)
