"""The kinds of keypoint, named by the prefixes of mmdet's layers, and finding them in heatmaps."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mmdet_ext.functional.boxes import take_columns
from mmdet_ext.functional.devices import take

TL = "tl"  # a box's top-left corner
BR = "br"  # its bottom-right corner
CT = "ct"  # its center, for which only some groupings have a heatmap
CORNERS = (TL, BR)

# Shifts are predicted as positive lengths. Times this, they point from a keypoint to the center.
TOWARD_CENTER = {TL: 1, BR: -1, CT: 0}


class Peaks(NamedTuple):
    """Each (B, K), best first. Where an image has fewer than K peaks, the rest score 0."""

    scores: Tensor
    labels: Tensor
    cell_inds: Tensor  # into B * H * W


class RawKeypoints(NamedTuple):
    """Keypoints of one kind in one image, as the head's maps give them."""

    scores: Tensor  # (K,)
    labels: Tensor  # (K,)
    map_points: Tensor  # (2, K) x and y, in cells
    grouping_preds: Tensor  # (D, K) the output of the grouping's branch; D is 0 for centers


class Keypoints(NamedTuple):
    """Keypoints of one kind in one image, ready to be paired."""

    scores: Tensor  # (K,)
    labels: Tensor  # (K,)
    points: Tensor  # (2, K) x and y, in pixels of the resized image
    descriptors: Tensor  # (D, K) what two corners are compared by: see Grouping.decode

    def take(self, inds: Tensor) -> "Keypoints":
        return Keypoints(
            scores=take(self.scores, inds),
            labels=take(self.labels, inds),
            points=take_columns(self.points, inds),
            descriptors=take_columns(self.descriptors, inds),
        )


def find_peaks(heat_logits: Tensor, topk: int, kernel_size: int) -> Peaks:
    """The ``topk`` best local maxima of each image's heatmaps (B, C, H, W), over all classes."""
    batch_size, num_classes, height, width = heat_logits.shape
    heatmap = heat_logits.float().sigmoid()
    local_max = F.max_pool2d(heatmap, kernel_size, stride=1, padding=kernel_size // 2)
    heatmap = heatmap.masked_fill(heatmap < local_max, 0)
    heatmap = heatmap.permute(0, 2, 3, 1).flatten(1)  # (B, H * W * C)
    scores, inds = heatmap.topk(min(topk, heatmap.shape[1]))
    img_starts = torch.arange(batch_size, device=inds.device)[:, None] * (height * width)
    return Peaks(scores, labels=inds % num_classes, cell_inds=img_starts + inds // num_classes)
