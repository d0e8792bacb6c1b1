"""Covering a large image with overlapping tiles, and merging what is detected in them.

A view is a part of the image that was predicted on its own: a tile, or the whole. Its window is
its x1, y1, x2, y2 in the image. A detection is cut if it reaches a side of its window that lies
inside the image, since the object may go on there.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mmdet_ext.functional.boxes import chunk_slices, iou, to_sides
from mmdet_ext.functional.detections import Detections

OVERLAP = 1 / 3  # the least share of a tile's side that the next tile covers too
CUT_MARGIN = 0.02  # of a window's side; a box that ends this near a side reaches it
SAME_OBJECT_IOU = 0.5  # of two boxes, within the region that both of their views show
CUT_WEIGHT = 0.5  # a cut detection yields to an uncut one with at least this share of its score


class Merged(NamedTuple):
    """One detection for each object, best first."""

    detections: Detections
    part_inds: list[list[int]]  # of the views' detections, end to end, that make up each one


def tile_windows(img_size: tuple[int, int], tile_size: tuple[int, int]) -> Tensor:
    """The windows (T, 4) of equal tiles that cover an image. Sizes are a width and a height."""
    img_w, img_h = img_size
    tile_w = min(tile_size[0], img_w)
    tile_h = min(tile_size[1], img_h)
    return torch.tensor(
        [
            [left, top, left + tile_w, top + tile_h]
            for top in _tile_starts(img_h, tile_h)
            for left in _tile_starts(img_w, tile_w)
        ]
    )


def _tile_starts(img_side: int, tile_side: int) -> list[int]:
    num_steps = math.ceil((img_side - tile_side) / (tile_side * (1 - OVERLAP)))
    return torch.linspace(0, img_side - tile_side, num_steps + 1).round().int().tolist()


def _cut_sides(bboxes: Tensor, window: Tensor, img_size: tuple[int, int]) -> Tensor:
    """(N, 4): on which of its sides each box (N, 4) of one view is cut."""
    is_inner = window != window.new_tensor([0, 0, *img_size])
    margins = CUT_MARGIN * (window[2:] - window[:2])
    gaps = torch.cat([bboxes[:, :2] - window[:2], window[2:] - bboxes[:, 2:]], dim=1)
    return is_inner & (gaps < margins.repeat(2))


def _within_overlap(bboxes: Tensor, tile_size: Tensor) -> Tensor:
    """(N, 2): whether a box's width, and its height, fit into what two tiles share."""
    return bboxes[:, 2:] - bboxes[:, :2] <= (OVERLAP - 2 * CUT_MARGIN) * tile_size


def is_left_to_neighbor(bboxes: Tensor, window: Tensor, img_size: tuple[int, int]) -> Tensor:
    """(N,): whether a box of a tile is cut, and so short that the next tile shows more of it."""
    is_short = _within_overlap(bboxes, window[2:] - window[:2])
    return (_cut_sides(bboxes, window, img_size) & is_short.repeat(1, 2)).any(1)


def fits_in_a_tile(bboxes: Tensor, tile_size: tuple[int, int]) -> Tensor:
    """(N,): whether a box is so small that some tile shows it uncut, wherever it lies."""
    return _within_overlap(bboxes, bboxes.new_tensor(tile_size)).all(1)


def is_among(dets: Detections, others: Detections) -> Tensor:
    """(M,): whether each detection's object is one of the others too, with the same class."""
    is_found = torch.zeros_like(dets.labels, dtype=torch.bool)
    for rows in chunk_slices(len(dets.labels), len(others.labels)):
        ious = iou(to_sides(dets.bboxes[rows])[:, :, None], to_sides(others.bboxes)[:, None])
        same_label = dets.labels[rows, None] == others.labels
        is_found[rows] = ((ious > SAME_OBJECT_IOU) & same_label).any(1)
    return is_found


def merge_views(views: Sequence[Detections], windows: Tensor, img_size: tuple[int, int]) -> Merged:
    """Keep one detection of an object that several views show, and join the parts of a cut one.

    Detections of one view never suppress each other: the model's own NMS has settled that.

    Args:
        views: Each view's detections, in the image's pixels.
        windows: (V, 4).
        img_size: The image's width and height.
    """
    dets = Detections._make(torch.cat(field) for field in zip(*views, strict=True))
    is_cut_by_view = [
        _cut_sides(view.bboxes, window, img_size).any(1)
        for view, window in zip(views, windows, strict=True)
    ]
    is_cut = torch.cat(is_cut_by_view)
    ranks = torch.where(is_cut, CUT_WEIGHT * dets.scores, dets.scores)
    order = ranks.argsort(descending=True, stable=True).tolist()
    part_inds = _group(order, _find_twins(views, windows), is_cut.tolist(), dets.scores.tolist())

    merged = dets.take(torch.tensor([inds[0] for inds in part_inds], dtype=torch.long))
    for row, inds in enumerate(part_inds):
        if len(inds) > 1:
            parts = dets.bboxes[inds]
            merged.bboxes[row] = torch.cat([parts[:, :2].amin(0), parts[:, 2:].amax(0)])
    best_first = merged.scores.argsort(descending=True, stable=True)
    return Merged(merged.take(best_first), [part_inds[row] for row in best_first.tolist()])


def _find_twins(views: Sequence[Detections], windows: Tensor) -> dict[int, list[int]]:
    """For each detection, those of other views that show the same object."""
    starts = [0, *torch.tensor([len(view.scores) for view in views]).cumsum(0).tolist()]
    twins = defaultdict(list)
    for first, view in enumerate(views):
        if len(view.scores) == 0:
            continue
        shared_tl = windows[:, :2].maximum(windows[first, :2])
        shared_br = windows[:, 2:].minimum(windows[first, 2:])
        for second in torch.where((shared_tl < shared_br).all(1))[0].tolist():
            if second <= first or len(views[second].scores) == 0:
                continue
            pairs = _same_objects(view, views[second], shared_tl[second], shared_br[second])
            for first_ind, second_ind in pairs:
                twins[starts[first] + first_ind].append(starts[second] + second_ind)
                twins[starts[second] + second_ind].append(starts[first] + first_ind)
    return twins


def _same_objects(
    first: Detections, second: Detections, shared_tl: Tensor, shared_br: Tensor
) -> list[tuple[int, int]]:
    """The pairs of one class whose boxes agree within the region that both views show."""
    low = shared_tl.repeat(2).float()
    high = shared_br.repeat(2).float()
    first_sides = first.bboxes.clamp(low, high).T
    second_sides = second.bboxes.clamp(low, high).T
    pairs = []
    for rows in chunk_slices(len(first.labels), len(second.labels)):
        ious = iou(first_sides[:, rows, None], second_sides[:, None])
        is_same = (ious > SAME_OBJECT_IOU) & (first.labels[rows, None] == second.labels)
        pairs += [(rows.start + row, column) for row, column in is_same.nonzero().tolist()]
    return pairs


def _group(
    order: list[int], twins: dict[int, list[int]], is_cut: list[bool], scores: list[float]
) -> list[list[int]]:
    """Greedy NMS, in which a cut detection also gathers its cut twins of a like score."""
    groups = []
    settled = set()
    for ind in order:
        if ind in settled:
            continue
        open_twins = [twin for twin in twins.get(ind, ()) if twin not in settled]
        settled.update([ind, *open_twins])
        parts = [ind]
        if is_cut[ind]:
            min_score = CUT_WEIGHT * scores[ind]
            parts += [twin for twin in open_twins if is_cut[twin] and scores[twin] >= min_score]
        groups.append(parts)
    return groups
