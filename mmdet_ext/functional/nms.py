"""Hard and soft non-maximum suppression of all classes together, up to a limit of results."""

from collections.abc import Callable

import numpy as np
import torch
import torchvision
from torch import Tensor

from mmdet_ext.functional.boxes import PAIRS_AT_ONCE, iou, take_columns

Decay = Callable[[Tensor], Tensor]  # from the IoU with a better box to the factor on a score
TINY = 1e-37  # the least factor: the -inf that marks a taken box must not meet a 0


def set_classes_apart(boxes: Tensor, labels: Tensor) -> Tensor:
    """Move each class along the diagonal, so that only boxes of one class overlap."""
    span = boxes.max() - boxes.min().clamp_max(0) + 1
    return boxes + (labels * span)[:, None]


def hard_nms(boxes: Tensor, scores: Tensor, iou_threshold: float, limit: int) -> Tensor:
    """The best ``limit`` survivors, best first.

    A box's fate depends on better boxes alone, so the rest are looked at only while too few
    of the best survive.
    """
    order = scores.argsort(descending=True, stable=True)
    kept, seen = order[:0], 0
    while len(kept) < limit and seen < len(order):
        more = max(4 * limit, seen)
        rivals = torch.cat([kept, order[seen : seen + more]])
        theirs = boxes.index_select(0, rivals), scores.take(rivals)
        kept = rivals.take(torchvision.ops.nms(*theirs, iou_threshold))
        seen += more
    return kept[:limit]


def soft_decay(method: str, iou_threshold: float, sigma: float) -> Decay:
    """The decays of Bodla et al. (2017), by mmcv's names."""
    decays: dict[str, Decay] = {
        "gaussian": lambda overlap: overlap.square_().div_(-sigma).exp_(),
        "linear": lambda overlap: 1 - overlap * (overlap >= iou_threshold),
        "naive": lambda overlap: (overlap < iou_threshold).float(),
    }
    if method not in decays:
        raise ValueError(f"The soft-NMS method must be one of {list(decays)}, not {method!r}.")
    return decays[method]


@torch.inference_mode()
def _factors(boxes: Tensor, rows: np.ndarray, decay: Decay) -> np.ndarray:
    sides = boxes.T.contiguous()
    chosen = take_columns(sides, torch.from_numpy(rows[:, None]).to(boxes.device))
    return decay(iou(chosen, sides[:, None])).clamp_min_(TINY).numpy(force=True)


def soft_nms(
    boxes: Tensor, scores: Tensor, decay: Decay, min_score: float, limit: int
) -> tuple[Tensor, Tensor]:
    """The best ``limit`` boxes and their lowered scores, best first.

    Taking them is sequential, and so done on the host. Only a box that is taken lowers others,
    so the device finds the factors of just those that lead at the time, many at once.
    """
    left, limit = scores.numpy(force=True).copy(), min(limit, len(scores))
    row_of: dict[int, int] = {}
    taken: dict[int, float] = {}
    while len(taken) < limit:
        score = left.item(best := int(left.argmax()))
        if score < min_score and taken:  # as mmcv, never drop the very best
            break
        if best not in row_of:
            count = min(2 * (limit - len(taken)), PAIRS_AT_ONCE // len(left) + 1)
            leaders = (-left).argsort()[:count]
            leaders[0] = best  # whichever way a tie was sorted
            row_of = dict(zip(leaders.tolist(), range(count), strict=False))
            factors = _factors(boxes, leaders, decay)
        taken[best], left[best] = score, -np.inf
        left *= factors[row_of[best]]
    keep = torch.from_numpy(np.fromiter(taken, np.int64)).to(boxes.device)
    return keep, torch.from_numpy(np.fromiter(taken.values(), left.dtype)).to(boxes.device)
