"""The k priors of each level that are nearest to a point, without the priors x points matrix.

On a grid they lie in a small window round the point. Each window's answer is proved, and where
the proof fails (far outside the map, among ignored priors) that level is searched whole.
"""

import math
from functools import lru_cache
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from mmdet_ext.functional.assign.keys import (
    IGNORED_DISTANCE,
    IGNORED_KEY,
    NO_PRIOR_KEY,
    prior_inds_of,
    to_keys,
)
from mmdet_ext.functional.assign.priors import NO_MASKS, PriorMasks, Priors, level_starts
from mmdet_ext.functional.assign.windows import Slots, windows_of
from mmdet_ext.functional.batch import mask_to_inds
from mmdet_ext.functional.boxes import chunk_slices, take_columns
from mmdet_ext.functional.devices import take

SMALL_SEARCH = 12_000  # slots; up to here, whole levels take fewer steps than placing windows

# How priors were found: in windows; in whole levels, the search being small; or in a whole level
# for some point, since no window settled it.
Route = Literal["window", "small", "search"]


class NearestPriors(NamedTuple):
    """For each of G points, N = L * k priors, level by level. A mask is None if it is all true."""

    prior_inds: Tensor  # (G, N); arbitrary where none exists
    exists: Tensor | None  # (G, N) False where a level has fewer than k valid priors
    is_usable: Tensor | None  # (G, N) False there, and for ignored priors
    route: Route


class _Query(NamedTuple):
    priors: Priors
    masks: PriorMasks
    points: Tensor  # (2, G)
    img_inds: Tensor | None  # (G,)

    def of_points(self, rows: slice | Tensor) -> "_Query":
        img_inds = None if self.img_inds is None else self.img_inds[rows]
        return self._replace(points=self.points[:, rows], img_inds=img_inds)


def nearest_priors(
    priors: Priors,
    points: Tensor,
    k: int,
    masks: PriorMasks = NO_MASKS,
    img_inds: Tensor | None = None,
) -> NearestPriors:
    """Find the k nearest priors of each level.

    Args:
        priors: Those of one image; every image of a batch has the same.
        points: (2, G).
        k: How many to take from a level.
        masks: Priors to leave out, or to take last.
        img_inds: (G,) each point's row in the masks; None if they have one row.

    Returns:
        The priors of each point, in no order within a level.
    """
    query = _Query(priors, masks, points, img_inds)
    counts = priors.num_level_priors
    num_points = points.shape[1]
    k = min(k, max(counts))
    route: Route
    if is_small_search(counts, num_points):
        keys = _nearest_keys(query, _whole_levels(counts, points.device), k)
        route = "small"
    else:
        keys, unproved = _search_windows(query, k)
        route = "window" if unproved is None else "search"
        if unproved is not None:
            _search_whole_levels(query, unproved, keys)

    keys = keys.view(num_points, len(counts) * k)
    # Usable priors < IGNORED_KEY <= ignored priors < NO_PRIOR_KEY <= invalid priors and padding.
    all_exist = masks.valid is None and min(counts) >= k
    exists = None if all_exist else keys < NO_PRIOR_KEY
    is_usable = exists if masks.ignored is None else keys < IGNORED_KEY
    return NearestPriors(prior_inds_of(keys), exists, is_usable, route)


def is_small_search(num_level_priors: tuple[int, ...], num_points: int) -> bool:
    return num_points * len(num_level_priors) * max(num_level_priors) <= SMALL_SEARCH


def _nearest_keys(query: _Query, slots: Slots, k: int) -> Tensor:
    """The keys (G, L, k) of the nearest priors among each level's slots."""
    centers = take_columns(query.priors.centers, slots.prior_inds)
    dx2, dy2 = (centers - query.points.view(2, -1, 1, 1)).square_().unbind()
    distances = dx2.add_(dy2)  # (G, L, S)
    if query.masks.ignored is not None:
        distances.masked_fill_(_at_slots(query.masks.ignored, query, slots), IGNORED_DISTANCE)
    if query.masks.valid is not None:
        distances.masked_fill_(~_at_slots(query.masks.valid, query, slots), math.inf)
    if slots.padding is not None:
        distances.add_(slots.padding)
    keys = to_keys(distances, slots.prior_inds)
    return keys.topk(k, largest=False, sorted=False).values


def _at_slots(mask: Tensor, query: _Query, slots: Slots) -> Tensor:
    if query.img_inds is None:
        return take(mask, slots.prior_inds)
    return take(mask, query.img_inds[:, None, None] * mask.shape[1] + slots.prior_inds)


def _search_windows(query: _Query, k: int) -> tuple[Tensor, Tensor | None]:
    """The keys (G, L, k) that windows give, and where (G, L) they are not proved, if anywhere."""
    shape = (query.points.shape[1], len(query.priors.num_level_priors))
    if query.priors.grids is None:
        keys = query.points.new_full((*shape, k), NO_PRIOR_KEY, dtype=torch.long)
        return keys, keys.new_ones(shape, dtype=torch.bool)

    windows = windows_of(query.priors.grids, k, query.points.device)
    placement = windows.place(query.points)
    parts = list(chunk_slices(shape[0], windows.top_left_slots.prior_inds.numel()))
    if len(parts) == 1:
        keys = _nearest_keys(query, windows.slots(placement.shift), k)
    else:
        found = [
            _nearest_keys(query.of_points(rows), windows.slots(placement.shift[:, rows]), k)
            for rows in parts
        ]
        keys = torch.cat(found)
    return keys, windows.unproved(placement, keys)


def _search_whole_levels(query: _Query, unproved: Tensor, keys: Tensor) -> None:
    """Overwrite the unproved ``keys`` by those of the whole level, a few points at a time."""
    counts = query.priors.num_level_priors
    starts = level_starts(counts)
    for level in mask_to_inds(unproved.any(0)).tolist():
        prior_inds = torch.arange(starts[level], starts[level] + counts[level], device=keys.device)
        slots = Slots(prior_inds[None, None])
        k = min(keys.shape[2], counts[level])
        point_inds = mask_to_inds(unproved[:, level])
        for part in chunk_slices(len(point_inds), counts[level]):
            rows = point_inds[part]
            keys[rows, level, :k] = _nearest_keys(query.of_points(rows), slots, k)[:, 0]


@lru_cache(maxsize=64)
def _whole_levels(num_level_priors: tuple[int, ...], device: torch.device) -> Slots:
    levels = zip(level_starts(num_level_priors), num_level_priors, strict=True)
    return Slots.from_lists([list(range(start, start + count)) for start, count in levels], device)
