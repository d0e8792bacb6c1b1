"""Instance masks: which RoIs to train on, their targets, and pasting predictions back.

S is the side of a predicted mask, 28 by default.
"""

import math
import mmap
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

# Bilinear samples reach a pixel past each side of a box, and a side may lie anywhere in its pixel.
WINDOW_MARGIN = 2
MIN_BOX_SIDE = 1e-6  # of a denominator
PIXELS_AT_ONCE = 1 << 27  # that a GPU pastes: 100 masks of 800 x 1,333, in 5 bytes a pixel


def align_rois(feat: Tensor, rois: Tensor | list[Tensor], size: int) -> Tensor:
    """torchvision's aligned ``roi_align``, with as many samples in a bin as it has cells.

    Asked to be deterministic on a GPU, torchvision would sample the whole map for each bin. Its
    CPU kernel is deterministic as it is, so that one runs then.
    """
    from torchvision.ops import roi_align

    if feat.is_cpu or not torch.are_deterministic_algorithms_enabled():
        return roi_align(feat, rois, size, aligned=True)
    on_host = rois.cpu() if isinstance(rois, Tensor) else [of_image.cpu() for of_image in rois]
    return roi_align(feat.cpu(), on_host, size, aligned=True).to(feat.device)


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
    from torchvision.ops import box_iou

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
    resized = align_rois(windows.to(rois), rois.new_tensor(window_rois), mask_size)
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
    img_h, img_w = img_shape
    mask_size = mask_probs.shape[-1]
    cell_centers = torch.arange(mask_size, device=bboxes.device) + 0.5
    x1, y1, x2, y2 = bboxes.float().T[..., None]
    xs = _pixels_in_cells(x1, x2, img_w, mask_size)
    ys = _pixels_in_cells(y1, y2, img_h, mask_size)

    def linear_weights(in_cells: Tensor) -> Tensor:
        """(masks, pixels, S): along one axis, how much each pixel takes from each cell."""
        return (1 - (in_cells[..., None] - cell_centers).abs_()).relu_()

    mask_probs = mask_probs.float()
    with torch.autocast(bboxes.device.type, enabled=False):
        for some, rows, columns in _paste_windows(bboxes, img_shape):
            weights_y = linear_weights(ys[some, rows])
            weights_x = linear_weights(xs[some, columns])
            resized = weights_y.bmm(mask_probs[some]).bmm(weights_x.mT)
            masks[some, rows, columns] = resized >= threshold
    return masks


def _pixels_in_cells(start: Tensor, end: Tensor, num_pixels: int, mask_size: int) -> Tensor:
    """Along one axis of boxes (M, 1): where each pixel's center (M, pixels) lies in each mask.

    It is infinite outside the ``box_window``.
    """
    pixels = torch.arange(num_pixels, device=start.device) + 0.5
    in_cells = (pixels - start).mul_(mask_size / (end - start).clamp_min_(MIN_BOX_SIDE))
    is_outside = (pixels < start.floor() - 1) | (pixels > end.ceil() + 1)
    return in_cells.masked_fill_(is_outside, torch.inf)


def _paste_windows(
    bboxes: Tensor, img_shape: tuple[int, int]
) -> Iterator[tuple[slice, slice, slice]]:
    """The masks, rows and columns of each step.

    A CPU pays for pixels, and so takes one box's window at a time. A GPU pays for steps, and takes
    as many whole images as ``PIXELS_AT_ONCE`` allows.
    """
    if bboxes.is_cpu:
        for i, bbox in enumerate(bboxes.tolist()):
            yield slice(i, i + 1), *box_window(bbox, img_shape)
        return
    step = max(PIXELS_AT_ONCE // max(math.prod(img_shape), 1), 1)
    for start in range(0, len(bboxes), step):
        yield slice(start, start + step), slice(None), slice(None)


def _clip(value: int, limit: int) -> int:
    return min(max(value, 0), limit)
