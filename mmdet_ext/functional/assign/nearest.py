"""The k priors of each level that are nearest to a point, without the priors x points matrix.

On a grid they lie in a small window round the point. Each window's answer is proved, and where
the proof fails (far outside the map, among ignored priors) that level is searched whole.

A prior's rank is one int64: the bits of its fp32 squared distance, which order as the distance
does, above its index. So equal distances go to the lower index, on any device.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from mmdet_ext.functional.assign.grid import SAME_PLACE, Grid, Priors, level_starts
from mmdet_ext.functional.boxes import chunk_slices, take_columns

LAST = 1e30  # the squared distance of a prior that is taken only when its level has no other
NEVER = math.inf  # and of one that does not count at all
FEW_SLOTS = 12_000  # below this, searching whole levels takes fewer steps than placing windows
_NEVER_RANK = 0x7F800000 << 32
_INDEX_BITS = (1 << 32) - 1


class Barriers(NamedTuple):
    """Priors that some images rank last or leave out."""

    floor: Tensor  # (B, P) the least squared distance of each prior: 0, LAST or NEVER
    image: Tensor  # (G,) the image of each point


class Candidates(NamedTuple):
    prior: Tensor  # (G, N) with N = L * k
    real: Tensor | None  # (G, N) False where a level has fewer than k to give; None if none has
    searched: bool  # whether some level was searched whole, since no window settled it


class _Slots(NamedTuple):
    """S places on each level, padded to one length."""

    prior: Tensor  # (L, S), or (G, L, S) where they depend on the point
    floor: Tensor  # (L, S) NEVER at the padding


class _Windows(NamedTuple):
    """Each level's window at its first cell. From ``origin`` on, (2, 1, L) for x and y."""

    slots: _Slots
    surely_inside: Tensor  # (L,) the bits of a squared distance that no prior outside is within
    origin: Tensor  # the window's middle, in pixels
    stride: Tensor
    least_stride: Tensor  # a little less, so that a bound holds in fp32
    travel: Tensor  # how many cells it can move
    step: Tensor  # by how many priors a move of one cell shifts it
    reach: Tensor  # cells from its middle to the nearest cell outside; inf if there is none
    half: Tensor  # cells from its middle to its outermost cell


def has_few_slots(counts: tuple[int, ...], points: int) -> bool:
    return points * len(counts) * max(counts) <= FEW_SLOTS


def nearest_priors(
    priors: Priors, points: Tensor, k: int, barriers: Barriers | None = None
) -> Candidates:
    """The k nearest priors of each level, for points (2, G)."""
    count, levels = points.shape[1], len(priors.counts)
    k = min(k, max(priors.counts))
    if has_few_slots(priors.counts, count):
        slots = _whole_levels(priors.counts, points.device)
        ranks, searched = _best_ranks(priors, points, slots, k, barriers), False
    elif priors.grids:
        ranks, searched = _on_grids(
            priors, points, _windows(priors.grids, k, points.device), k, barriers
        )
    else:
        ranks, searched = points.new_full((count, levels, k), _NEVER_RANK, dtype=torch.long), True
        _search_levels(priors, points, barriers, torch.ones_like(ranks[..., 0]), ranks)
    ranks = ranks.view(count, levels * k)
    all_real = barriers is None and min(priors.counts) >= k
    return Candidates(ranks & _INDEX_BITS, None if all_real else ranks < _NEVER_RANK, searched)


def _on_grids(
    priors: Priors, points: Tensor, windows: _Windows, k: int, barriers: Barriers | None
) -> tuple[Tensor, bool]:
    """The best ranks (G, L, k), and whether some level had to be searched whole."""
    parts = list(chunk_slices(points.shape[1], windows.slots.prior.numel()))
    if parts[1:]:
        found = [
            _on_grids(priors, points[:, r], windows, k, _of_points(barriers, r)) for r in parts
        ]
        return torch.cat([ranks for ranks, _ in found]), any(searched for _, searched in found)
    ranks, unproved = _search_windows(priors, points, windows, k, barriers)
    if unproved is None or not unproved.any():
        return ranks, False
    _search_levels(priors, points, barriers, unproved, ranks)
    return ranks, True


def _of_points(barriers: Barriers | None, rows: slice | Tensor) -> Barriers | None:
    return None if barriers is None else barriers._replace(image=barriers.image[rows])


def _best_ranks(
    priors: Priors, points: Tensor, slots: _Slots, k: int, barriers: Barriers | None
) -> Tensor:
    """The k lowest ranks among each level's slots, in no order: (G, L, k)."""
    places = take_columns(priors.centres, slots.prior).view(2, -1, *slots.floor.shape)
    dx2, dy2 = (places - points.reshape(2, -1, 1, 1)).square_().unbind()
    distance = dx2.add_(dy2).clamp_min_(slots.floor)  # (G, L, S)
    if barriers is not None:
        first = barriers.image * barriers.floor.shape[1]
        distance.clamp_min_(barriers.floor.take(first[:, None, None] + slots.prior))
    ranks = torch.add(slots.prior, distance.view(torch.int32), alpha=1 << 32)
    return ranks.topk(k, largest=False, sorted=False).values


def _search_windows(
    priors: Priors, points: Tensor, windows: _Windows, k: int, barriers: Barriers | None
) -> tuple[Tensor, Tensor | None]:
    """The best ranks in a window round each point, and where (G, L) they are not proved."""
    wanted = (points.unsqueeze(2) - windows.origin).div_(windows.stride)  # (2, G, L)
    allowed = wanted.clamp_min(0).clamp_max_(windows.travel)
    moved = allowed.round()
    across, down = moved.long().mul_(windows.step).unbind()
    slots = _Slots(across.add_(down).unsqueeze(2) + windows.slots.prior, windows.slots.floor)
    ranks = _best_ranks(priors, points, slots, k, barriers)

    kth = ranks.amax(2).bitwise_right_shift_(32)
    if not (kth > windows.surely_inside).any():
        return ranks, None

    # Near a corner of the map, the proof needs the point's place. A prior outside the window is
    # at least `beyond` away on one axis, and at least `off_map` on the other. A window stopped by
    # the border reaches further on its open side.
    stopped = wanted.sub_(allowed).abs_()
    beyond = (stopped + windows.reach).sub_(allowed.sub_(moved).abs_()).mul_(windows.least_stride)
    off_map = stopped.sub_(windows.half).relu_().mul_(windows.least_stride).flip(0)
    nearest_outside = beyond.square_().addcmul_(off_map, off_map).amin(0)
    return ranks, kth > nearest_outside.view(torch.int32)


def _search_levels(
    priors: Priors, points: Tensor, barriers: Barriers | None, unproved: Tensor, ranks: Tensor
) -> None:
    """Overwrite the unproved ``ranks`` by those of the whole level, a few points at a time."""
    starts = level_starts(priors.counts)
    for level in unproved.any(0).nonzero()[:, 0].tolist():
        size, which = priors.counts[level], unproved[:, level].nonzero()[:, 0]
        everything = torch.arange(starts[level], starts[level] + size, device=points.device)
        slots = _Slots(everything[None], points.new_zeros(1, size))
        k = min(ranks.shape[2], size)
        for part in chunk_slices(len(which), size):
            rows = which[part]
            best = _best_ranks(priors, points[:, rows], slots, k, _of_points(barriers, rows))
            ranks[rows, level, :k] = best[:, 0]


def _padded(levels: list[list[int]], device: torch.device) -> _Slots:
    length = max(map(len, levels))
    prior = [level + level[:1] * (length - len(level)) for level in levels]
    floor = [[0.0] * len(level) + [NEVER] * (length - len(level)) for level in levels]
    return _Slots(torch.tensor(prior, device=device), torch.tensor(floor, device=device))


@lru_cache(maxsize=64)
def _whole_levels(counts: tuple[int, ...], device: torch.device) -> _Slots:
    starts = level_starts(counts)
    return _padded([list(range(s, s + n)) for s, n in zip(starts, counts, strict=True)], device)


def _window_size(grid: Grid, k: int) -> tuple[int, int]:
    """Wide enough for a half disc of k priors, the shape that they take at a border."""
    cells = math.ceil(k / grid.anchors)
    diameter = 2 * math.sqrt(2 * cells / math.pi)
    aspect = math.sqrt(grid.stride[0] / grid.stride[1])
    width = min(math.ceil(diameter / aspect), grid.size[0])
    height = min(math.ceil(diameter * aspect), grid.size[1])
    # On a narrow map the k priors stretch along the other axis.
    height = min(max(height, math.ceil(cells / width) + 2), grid.size[1])
    width = min(max(width, math.ceil(cells / height) + 2), grid.size[0])
    return width, height


@lru_cache(maxsize=1024)
def _windows(grids: tuple[Grid, ...], k: int, device: torch.device) -> _Windows:
    slots, table = [], []
    for grid, start in zip(grids, level_starts([grid.priors for grid in grids]), strict=True):
        width, height = window = _window_size(grid, k)
        steps = (grid.anchors, grid.anchors * grid.size[0])
        slots.append(
            [start + y * steps[1] + x for y in range(height) for x in range(width * steps[0])]
        )
        for side, step, size, origin, stride in zip(window, steps, *grid[:3], strict=True):
            middle, slack = (side - 1) / 2, 2 * SAME_PLACE / stride
            reach = middle + 1 - slack if side < size else math.inf
            table.append(
                (origin + middle * stride, stride, size - side, step, reach, middle + slack)
            )
    columns = torch.tensor(table, device=device).view(-1, 1, 2, 6).permute(3, 2, 1, 0).contiguous()
    origins, strides, travel, moves, reaches, half = columns.unbind()
    least = strides * (1 - 1e-5)
    inside = ((reaches - 0.5) * least).square().amin(0)[0].view(torch.int32)
    sizes = strides, least, travel, moves.long(), reaches, half
    return _Windows(_padded(slots, device), inside, origins, *sizes)
