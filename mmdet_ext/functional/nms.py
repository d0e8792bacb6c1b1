"""Soft non-maximum suppression of all classes together, up to a limit of results."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mmdet_ext.functional.boxes import PAIRS_AT_ONCE, iou, take_columns

Decay = Callable[[Tensor], Tensor]  # from the IoU with a better box to the factor on a score
ALREADY_KEPT = -np.inf  # in place of a box's score, so that it is not chosen again
MIN_FACTOR = 1e-37  # ALREADY_KEPT times 0 would be NaN


def set_classes_apart(bboxes: Tensor, labels: Tensor) -> Tensor:
    """Move each class along the diagonal, so that only boxes of one class overlap."""
    span = bboxes.max() - bboxes.min().clamp_max(0) + 1
    return bboxes + (labels * span)[:, None]


def soft_decay(method: str, iou_threshold: float, sigma: float) -> Decay:
    """The decays of Bodla et al. (2017), by mmcv's names."""
    if method == "gaussian":
        return lambda ious: ious.square_().div_(-sigma).exp_()
    if method == "linear":
        return lambda ious: 1 - ious.masked_fill_(ious < iou_threshold, 0)
    if method == "naive":
        return lambda ious: (ious < iou_threshold).float()
    raise ValueError(
        f"The soft-NMS method must be 'gaussian', 'linear' or 'naive', not {method!r}."
    )


@torch.inference_mode()
def _decay_factors(bboxes: Tensor, inds: np.ndarray, decay: Decay) -> np.ndarray:
    """(len(inds), M): the factor that each of the boxes ``inds`` puts on every score."""
    sides = bboxes.T.contiguous()
    chosen = take_columns(sides, torch.from_numpy(inds[:, None]).to(bboxes.device))
    return decay(iou(chosen, sides[:, None])).clamp_min_(MIN_FACTOR).numpy(force=True)


def soft_nms(
    bboxes: Tensor, scores: Tensor, decay: Decay, min_score: float, max_num: int
) -> tuple[Tensor, Tensor]:
    """Keep the best box, lower the scores of those that overlap it, and repeat.

    That loop is sequential, and so runs on the host. Only a box that is kept lowers others, so the
    device finds the factors of just those that lead at the time, many at once.

    Args:
        bboxes: (M, 4).
        scores: (M,).
        decay: From ``soft_decay``.
        min_score: Boxes whose score falls below it are dropped.
        max_num: The most boxes to keep.

    Returns:
        The indices of the kept boxes and their lowered scores, best first.
    """
    current_scores = scores.numpy(force=True).copy()
    max_num = min(max_num, len(scores))
    factor_rows: dict[int, int] = {}  # from a box's index to its row in `factors`
    keep: list[int] = []
    kept_scores: list[float] = []
    while len(keep) < max_num:
        best = int(current_scores.argmax())
        score = current_scores.item(best)
        if score < min_score and keep:  # as mmcv, never drop the very best
            break
        if best not in factor_rows:
            num_leaders = min(2 * (max_num - len(keep)), PAIRS_AT_ONCE // len(scores) + 1)
            leaders = (-current_scores).argsort()[:num_leaders]
            leaders[0] = best  # whichever way a tie was sorted
            factor_rows = dict(zip(leaders.tolist(), range(len(leaders)), strict=True))
            factors = _decay_factors(bboxes, leaders, decay)
        keep.append(best)
        kept_scores.append(score)
        current_scores[best] = ALREADY_KEPT
        current_scores *= factors[factor_rows[best]]
    return (
        torch.from_numpy(np.array(keep, np.int64)).to(bboxes.device),
        torch.from_numpy(np.array(kept_scores, current_scores.dtype)).to(bboxes.device),
    )
