"""Reading a head's outputs, one map (B, A * C, H, W) for each level, at priors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mmdet_ext.functional.assign.grid import level_starts
from mmdet_ext.functional.dense.pyramid import Pyramid
from mmdet_ext.functional.dense.targets import Targets
from mmdet_ext.functional.focal import focal_loss

SMALL_MAP = 1 << 18  # values; copying such maps together costs less than a pass over each


class Entries(NamedTuple):
    """Places in the class maps, each (M,)."""

    image: Tensor
    prior: Tensor
    label: Tensor
    logit: Tensor


def by_prior(level: Tensor, channels: int) -> Tensor:
    """One level as (B, priors, channels)."""
    return level.permute(0, 2, 3, 1).reshape(len(level), -1, channels)


def by_cell(levels: Sequence[Tensor], anchors: int) -> Tensor:
    """Levels end to end, as (B, A, C, cells). One level alone is not copied."""
    flat = [level.flatten(2) for level in levels]
    return (torch.cat(flat, 2) if flat[1:] else flat[0]).unflatten(1, (anchors, -1))


def at_priors(levels: Sequence[Tensor], anchors: int, image: Tensor, prior: Tensor) -> Tensor:
    """The fp32 values (M, C) of some priors."""
    return by_cell(levels, anchors)[image, prior % anchors, :, prior // anchors].float()


def sigmoid_focal_loss(
    levels: Sequence[Tensor],
    pyramid: Pyramid,
    targets: Targets,
    labels: Tensor,
    gamma: float,
    weights: tuple[float, float],
) -> Tensor:
    """The focal loss of all levels, summed, with ``weights`` for background and positive entries.

    It works on large maps as they lie: there is no permuted copy and no one-hot target.
    """
    large = sum(level.numel() > SMALL_MAP for level in levels[:-1])
    groups = [*([level] for level in levels[:large]), levels[large:]]
    image, prior, anchors = *targets.positives[:2], pyramid.anchors
    bounds = torch.searchsorted(prior, pyramid.start[1 : large + 1]).tolist()
    columns = image, prior % anchors, labels, prior // anchors
    parts = zip(*(column.tensor_split(bounds) for column in columns), strict=True)
    taught = targets.taught.view(len(targets.taught), -1, anchors, 1).permute(0, 2, 3, 1)
    losses, start = [], 0
    for group, (*entries, cell) in zip(groups, parts, strict=True):
        logits = by_cell(group, anchors)
        weight = taught.narrow(3, start, logits.shape[3]).contiguous() * weights[0]
        losses.append(focal_loss(logits, weight, (*entries, cell - start), weights[1], gamma))
        start += logits.shape[3]
    return sum(losses[1:], losses[0])


def best_entries(
    levels: Sequence[Tensor], pyramid: Pyramid, score_thr: float, limit: int
) -> Entries:
    """The best ``limit`` entries above a score, of each level of each image."""
    chance, found = min(max(score_thr, 1e-45), 1 - 1e-16), []  # as far as a sigmoid tells apart
    least = math.log(chance / (1 - chance))
    for start, level in zip(level_starts(pyramid.priors.counts), levels, strict=True):
        entries = _above(by_cell([level], pyramid.anchors), start, least, limit)
        found.append(entries if len(entries.logit) <= limit else _limited(entries, limit))
    return Entries(*map(torch.cat, zip(*found, strict=True)))


def _above(logits: Tensor, start: int, least: float, limit: int) -> Entries:
    """The entries of a level (B, A, C, cells) above a logit, less most of those past the limit.

    The best ``limit`` entries belong to the ``limit`` priors with the best classes, so one maximum
    over the classes replaces the sigmoid, the mask and the sort of whole maps.
    """
    batch, anchors, classes, _ = logits.shape
    best = (logits.amax(2) if classes > 1 else logits.squeeze(2)).float()
    image, anchor, cell = (best > least).nonzero().unbind(1)
    floor: Tensor | float = least
    if classes > 1 and len(image) > batch * limit > 0:
        kth = best.flatten(1).topk(limit, sorted=False).values.amin(1, keepdim=True)
        floors = kth.nextafter(torch.full_like(kth, -math.inf)).clamp_min_(least)
        image, anchor, cell = (best > floors[..., None]).nonzero().unbind(1)
        floor = floors.index_select(0, image)
    rows = logits[image, anchor, :, cell].float()
    prior = torch.add(anchor, cell, alpha=anchors).add_(start)
    if classes == 1:
        return Entries(image, prior, torch.zeros_like(prior), rows.view(-1))
    entry = (rows > floor).view(-1).nonzero().view(-1)
    row = entry.div(classes, rounding_mode="trunc")
    return Entries(image.take(row), prior.take(row), entry - row * classes, rows.take(entry))


def _limited(entries: Entries, limit: int) -> Entries:
    """As in stock, a limit of -1 drops each image's lowest."""
    counts = entries.image.bincount(minlength=1).tolist()
    if max(counts) <= limit:
        return entries
    parts = zip(level_starts(counts), entries.logit.split(counts), strict=True)
    kept = torch.cat(
        [some.topk(len(some[:limit]), sorted=False).indices + start for start, some in parts]
    )
    return Entries(*(field.take(kept) for field in entries))
