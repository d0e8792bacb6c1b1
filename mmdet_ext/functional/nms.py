"""Hard and soft non-maximum suppression of all classes together, up to a limit of results."""

from collections.abc import Callable

import torch
import torchvision
from torch import Tensor

from mmdet_ext.functional.boxes import chunks, iou

Decay = Callable[[Tensor], Tensor]  # from the IoU with a better box to the factor on a score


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
        "gaussian": lambda overlap: (overlap.square() / -sigma).exp(),
        "linear": lambda overlap: 1 - overlap * (overlap >= iou_threshold),
        "naive": lambda overlap: (overlap < iou_threshold).float(),
    }
    if method not in decays:
        raise ValueError(f"The soft-NMS method must be one of {list(decays)}, not {method!r}.")
    return decays[method]


def _overlapping_pairs(boxes: Tensor, decay: Decay) -> tuple[Tensor, Tensor, Tensor]:
    """Each pair a < b in which one box would lower the other's score, and the factor."""
    sides, found = boxes.T.contiguous(), []
    for rows in chunks(len(boxes), len(boxes)):
        overlap = iou(sides[:, rows, None], sides[:, None, rows.start :]).triu_(1)
        a, b = overlap.nonzero().unbind(1)
        factor = decay(overlap[a, b])
        acts = factor < 1
        found.append((a[acts] + rows.start, b[acts] + rows.start, factor[acts]))
    a, b, factor = map(torch.cat, zip(*found, strict=True))
    return a, b, factor


def soft_nms(
    boxes: Tensor, scores: Tensor, decay: Decay, min_score: float, limit: int
) -> tuple[Tensor, Tensor]:
    """The best ``limit`` boxes and their lowered scores, best first.

    Scores only fall. So a box that outscores all its undecided neighbours is decided already,
    and each round takes every such box at once, with the result of taking them one by one.
    """
    scores, limit = scores.clone(), min(limit, len(scores))
    a, b, factor = _overlapping_pairs(boxes, decay)
    while len(a):
        worse = torch.where(scores[a] >= scores[b], b, a)
        undecided = torch.zeros_like(scores, dtype=torch.bool).index_fill_(0, worse, True)
        waits = undecided[a + b - worse]
        scores.scatter_reduce_(0, worse, factor.masked_fill(waits, 1), "prod")
        needed = scores.masked_fill(undecided, 0).topk(limit).values[-1].clamp_min(min_score)
        still = (waits & (torch.minimum(scores[a], scores[b]) >= needed)).nonzero().view(-1)
        a, b, factor = a[still], b[still], factor[still]
    scores, order = scores.sort(descending=True, stable=True)
    count = int((scores[:limit] >= min_score).sum().clamp_min(1))  # as mmcv, never drop the best
    return order[:count], scores[:count]
