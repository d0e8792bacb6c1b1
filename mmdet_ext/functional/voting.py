"""Box voting (Gidaris and Komodakis, 2015): a box that NMS keeps is averaged with those near it."""

import torch
from torch import Tensor

from mmdet_ext.functional.boxes import iou, to_sides
from mmdet_ext.functional.detections import Detections

MIN_VOTER_IOU = 0.6
# Of the kept box's score. So under a score threshold, what scores below this share of it can go.
MIN_VOTER_SCORE = 0.5
SCORE_POWER = 3  # of a vote's weight


def voted_bboxes(kept: Detections, candidates: Detections) -> Tensor:
    """Move each kept box to the weighted mean of the good candidates of its class that overlap it.

    Args:
        kept: K detections that hard NMS has kept.
        candidates: The M detections before NMS.

    Returns:
        (K, 4).
    """
    ious = iou(to_sides(kept.bboxes)[:, :, None], to_sides(candidates.bboxes)[:, None])  # (K, M)
    same_class = kept.labels[:, None] == candidates.labels
    is_good = candidates.scores >= MIN_VOTER_SCORE * kept.scores[:, None]
    # A better one was suppressed by another kept box, and would pull this one onto that.
    is_no_better = candidates.scores <= kept.scores[:, None]
    is_voter = same_class & is_good & is_no_better & (ious > MIN_VOTER_IOU)
    weights = torch.where(is_voter, candidates.scores**SCORE_POWER, 0)
    total_weights = weights.sum(1, keepdim=True)
    # A box without an area has no voter, not even itself.
    return torch.where(total_weights > 0, weights @ candidates.bboxes / total_weights, kept.bboxes)
