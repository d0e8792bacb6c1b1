"""From heatmaps to corners, and from one image's corners to boxes."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mmdet_ext.functional.boxes import chunk_slices, take_columns
from mmdet_ext.functional.detections import Detections


class Peaks(NamedTuple):
    """Each (B, K), best first. Where a map has fewer peaks, the rest score 0."""

    score: Tensor
    label: Tensor
    cell: Tensor


class Corners(NamedTuple):
    """Keypoints of one kind in one image."""

    score: Tensor  # (K,)
    label: Tensor  # (K,)
    place: Tensor  # (2, K) in pixels
    code: Tensor  # (D, K) what pairs them: a predicted centre in pixels, or an embedding

    def at(self, index: Tensor) -> "Corners":
        score, label = self.score.take(index), self.label.take(index)
        return Corners(
            score, label, take_columns(self.place, index), take_columns(self.code, index)
        )


# Takes M top-left and M bottom-right corners; gives which pairs are boxes, and their scores.
Judge = Callable[[Corners, Corners], tuple[Tensor, Tensor]]


def find_peaks(logits: Tensor, k: int, kernel: int) -> Peaks:
    """The k best local maxima of each image's heatmaps."""
    batch, classes, height, width = logits.shape
    heat = logits.float().sigmoid()
    heat = heat.masked_fill(heat < F.max_pool2d(heat, kernel, 1, kernel // 2), 0)
    flat = heat.permute(0, 2, 3, 1).flatten(1)
    score, index = flat.topk(min(k, flat.shape[1]))
    first_cell = torch.arange(batch, device=index.device)[:, None] * (height * width)
    return Peaks(score, index % classes, first_cell + index // classes)


def could_pair(top_left: Corners, bottom_right: Corners, rows: slice) -> Tensor:
    """For some top-left corners, the bottom-right ones of their class that span a box."""
    possible = top_left.label[rows, None] == bottom_right.label
    possible = possible & (top_left.score[rows, None] > 0) & (bottom_right.score > 0)
    for low, high in zip(top_left.place, bottom_right.place, strict=True):
        possible = possible & (low[rows, None] < high)
    return possible


def pair_corners(top_left: Corners, bottom_right: Corners, judge: Judge, limit: int) -> Detections:
    """The best pairs that the judge accepts, among those that could pair."""
    found = []
    for rows in chunk_slices(len(top_left.score), len(bottom_right.score)):
        i, j = could_pair(top_left, bottom_right, rows).nonzero().T.contiguous()
        first, second = top_left.at(i + rows.start), bottom_right.at(j)
        accepted, scores = judge(first, second)
        boxes = torch.cat([first.place, second.place]).T
        found.append(Detections(boxes, scores, first.label).select(accepted))
    pairs = Detections(*map(torch.cat, zip(*found, strict=True)))
    return pairs.take(pairs.scores.argsort(descending=True, stable=True)[:limit])


def central_region(low: Tensor, high: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
    """The middle part of boxes from low (2, M) to high, ``share`` (M,) of each side long."""
    middle, reach = (low + high) / 2, share * (high - low) / 2
    return middle - reach, middle + reach


def central_share(low: Tensor, high: Tensor, shares: tuple[float, float], large: float) -> Tensor:
    """The paper's mu: the second of ``shares`` for boxes with an area above ``large``."""
    return torch.where((high - low).prod(0) > large, shares[1], shares[0])


def is_within(points: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return ((points > low) & (points < high)).all(0)


def area_gap(gap: Tensor, region: Tensor) -> Tensor:
    """The paper's d: the area between two centres over that of the central region, (2, M) each.

    It is 0 for centres on one row or column, however far apart they are.
    """
    return gap.prod(0).abs() / region.prod(0)


def length_gap(gap: Tensor, region: Tensor) -> Tensor:
    """The squared distance between two centres, in sides of the central region."""
    return (gap / region).square().sum(0)


def snap_to_centres(guesses: Tensor, labels: Tensor, centres: Corners) -> Tensor:
    """For each guess (2, K) the nearest centre of its class; NaN, which never matches, if none."""
    snapped = []
    for rows in chunk_slices(len(labels), len(centres.label)):
        distance = (guesses[:, rows, None] - centres.place[:, None]).square().sum(0)
        unfit = (labels[rows, None] != centres.label) | (centres.score <= 0)
        nearest, index = distance.masked_fill(unfit, torch.inf).min(1)
        snapped.append(take_columns(centres.place, index).masked_fill(nearest.isinf(), torch.nan))
    return torch.cat(snapped, 1)


def best_centre_within(low: Tensor, high: Tensor, labels: Tensor, centres: Corners) -> Tensor:
    """The best score among the centres of each region's class that lie in it; 0 if none does."""
    best = [centres.score[:0]]
    for rows in chunk_slices(len(labels), len(centres.label)):
        fits = is_within(centres.place[:, None], low[:, rows, None], high[:, rows, None])
        best.append((centres.score * (fits & (labels[rows, None] == centres.label))).amax(1))
    return torch.cat(best)
