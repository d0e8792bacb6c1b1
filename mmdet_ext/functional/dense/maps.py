"""Reading a head's outputs, one map (B, A * C, H, W) for each level, at priors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mmdet_ext.functional.dense.pyramid import Pyramid
from mmdet_ext.functional.dense.targets import Targets
from mmdet_ext.functional.focal import focal_loss


def by_prior(level: Tensor, channels: int) -> Tensor:
    """One level as (B, priors, channels)."""
    return level.permute(0, 2, 3, 1).reshape(len(level), -1, channels)


def at_priors(levels: Sequence[Tensor], channels: int, image: Tensor, prior: Tensor) -> Tensor:
    """The fp32 values (M, channels) of some priors."""
    joined = torch.cat([by_prior(level, channels) for level in levels], 1)
    return joined.flatten(0, 1).index_select(0, image * joined.shape[1] + prior).float()


def sigmoid_focal_loss(
    levels: Sequence[Tensor],
    pyramid: Pyramid,
    targets: Targets,
    labels: Tensor,
    gamma: float,
    weights: tuple[float, float],
) -> Tensor:
    """The focal loss of all levels, summed, with ``weights`` for background and positive entries.

    It works on the maps as they lie: there is no permuted copy and no one-hot target.
    """
    image, prior = targets.positives[:2]
    bounds = torch.searchsorted(prior, pyramid.start[1:]).tolist()
    parts = (some.tensor_split(bounds) for some in (image, prior, labels))
    taught = targets.taught.split(pyramid.priors.counts, 1)
    total = levels[0].new_zeros((), dtype=torch.float32)
    for start, logits, weight, image, prior, label in zip(
        pyramid.start, levels, taught, *parts, strict=True
    ):
        logits = logits.unflatten(1, (pyramid.anchors, -1))  # (B, A, C, H, W)
        batch, anchors, classes, height, width = logits.shape
        weight = weight.view(batch, height, width, anchors, 1).permute(0, 3, 4, 1, 2)
        cell, anchor = (prior - start) // anchors, (prior - start) % anchors
        entries = ((image * anchors + anchor) * classes + label) * (height * width) + cell
        weight = weight.contiguous() * weights[0]
        total = total + focal_loss(logits, weight, entries, weights[1], gamma)
    return total


def best_scores(
    levels: Sequence[Tensor], pyramid: Pyramid, score_thr: float, limit: int
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """For each image, the prior, label and score of each level's best entries above a score.

    The best ``limit`` entries belong to the ``limit`` priors with the best classes, so one maximum
    over the classes replaces the sigmoid, the mask and the sort of whole maps.
    """
    found: list[list[tuple[Tensor, Tensor, Tensor]]] = [[] for _ in levels[0]]
    for start, maps in zip(pyramid.start, levels, strict=True):
        maps = maps.unflatten(1, (pyramid.anchors, -1)).flatten(3)  # (B, A, C, cells)
        bests = maps.amax(2).transpose(1, 2).flatten(1).float().sigmoid_()
        for parts, logits, best in zip(found, maps.permute(0, 3, 1, 2), bests, strict=True):
            prior, label, score = _best_of_level(logits, best, score_thr, limit)
            parts.append((prior + start, label, score))
    return [tuple(map(torch.cat, zip(*parts, strict=True))) for parts in found]  # type: ignore[misc]


def _best_of_level(
    logits: Tensor, best: Tensor, least: float, limit: int
) -> tuple[Tensor, Tensor, Tensor]:
    """From one image's logits (cells, A, C), and each prior's best score."""
    _, anchors, classes = logits.shape
    prior = (best > least).nonzero().view(-1)
    if len(prior) > limit > 0:
        top, prior = best.topk(limit, sorted=False)
        least = max(least, float(top.min()) * (1 - 1e-6))
    rows = logits[prior, 0] if anchors == 1 else logits[prior // anchors, prior % anchors]
    scores = rows.float().sigmoid_().flatten()
    entry = (scores > least).nonzero().view(-1)
    score = scores.take(entry)
    # As in stock, a limit of -1 drops each level's last entry.
    if (count := len(range(len(entry))[:limit])) < len(entry):
        score, kept = score.topk(count, sorted=False)
        entry = entry.take(kept)
    return prior.take(entry // classes), entry % classes, score
