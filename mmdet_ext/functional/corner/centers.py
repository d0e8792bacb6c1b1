"""What the middle of a box says: its class, and whether an object is centered there."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mmdet_ext.functional.batch import BatchGT
from mmdet_ext.functional.boxes import chunk_slices
from mmdet_ext.functional.corner.matching import REJECTED
from mmdet_ext.functional.detections import Detections
from mmdet_ext.functional.devices import move_together

CENTRAL_POINTS = (1 / 3, 1 / 2, 2 / 3)  # along each side of a box
MIDDLE_POINT = 4  # of the 3x3
SIGMAS_PER_SIDE = 6
MIN_SIGMA = 0.6  # cells


def center_heatmap(gt: BatchGT, feat_shape: Sequence[int], device: torch.device) -> Tensor:
    """(B, 1, H, W): the highest of the Gaussians that fill the boxes, which are in cells."""
    batch_size, _, height, width = feat_shape
    bboxes, img_inds = move_together([gt.bboxes, gt.img_inds], device)
    top_left, bottom_right = bboxes.chunk(2, dim=1)
    centers = (top_left + bottom_right) / 2
    sigmas = ((bottom_right - top_left) / SIGMAS_PER_SIDE).clamp_min(MIN_SIGMA)

    def gaussians(axis: int, length: int) -> Tensor:
        offsets = torch.arange(length, device=device) + 0.5 - centers[:, axis, None]
        return torch.exp(-0.5 * (offsets / sigmas[:, axis, None]).square())

    along_x = gaussians(0, width)  # (G, W)
    along_y = gaussians(1, height)  # (G, H)
    heatmap = bboxes.new_zeros(batch_size, height * width)
    for gts in chunk_slices(len(bboxes), height * width):
        values = (along_y[gts, :, None] * along_x[gts, None, :]).flatten(1)
        heatmap.scatter_reduce_(0, img_inds[gts, None].expand_as(values), values, "amax")
    return heatmap.view(batch_size, 1, height, width)


def central_cell_inds(bboxes: Tensor, img_inds: Tensor, feat_shape: Sequence[int]) -> Tensor:
    """The cells under a 3x3 grid of points in the middle of each box.

    Args:
        bboxes: (M, 4), in cells. A point off the map takes the nearest cell on it.
        img_inds: (M,).
        feat_shape: (B, C, H, W).

    Returns:
        (M, 9), indices into B * H * W.
    """
    height, width = feat_shape[2:]
    x1, y1, x2, y2 = bboxes[:, :, None].unbind(1)
    shares = bboxes.new_tensor(CENTRAL_POINTS)
    x = (x1 + shares * (x2 - x1)).long().clamp_min(0).clamp_max(width - 1)  # (M, 3)
    y = (y1 + shares * (y2 - y1)).long().clamp_min(0).clamp_max(height - 1)
    rows = img_inds[:, None] * height + y
    return (rows[:, :, None] * width + x[:, None, :]).flatten(1)


def best_classes(pairs: Detections, probs: Tensor, score_thr: float, max_num: int) -> Detections:
    """The best combinations of a box and a class.

    Args:
        pairs: M boxes, with the scores of their corners.
        probs: (M, C), each box's probabilities of the classes.
        score_thr: The product of the two must be above it.
        max_num: The most detections to return.

    Returns:
        Detections, best first. A traced graph needs a fixed number of them, so there those
        under the threshold stay, with the score ``REJECTED``.
    """
    num_classes = probs.shape[1]
    all_scores = (pairs.scores[:, None] * probs).flatten()
    scores, inds = all_scores.topk(min(max_num, len(all_scores)))
    dets = Detections(pairs.bboxes.index_select(0, inds // num_classes), scores, inds % num_classes)
    if torch.onnx.is_in_onnx_export():
        return dets._replace(scores=torch.where(scores > score_thr, scores, REJECTED))
    return dets.select(scores > score_thr)
