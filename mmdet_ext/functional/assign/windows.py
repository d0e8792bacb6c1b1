"""The few cells round a point that hold its k nearest priors, and the proof that they do."""

import math
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from mmdet_ext.functional.assign.keys import last_key_at
from mmdet_ext.functional.assign.priors import SAME_PLACE, Grid, level_starts

FP32_MARGIN = 1 - 1e-5  # eases a bound on a distance, so that it holds after rounding


class Slots(NamedTuple):
    """The S priors of each level among which the nearest are looked for."""

    prior_inds: Tensor  # (1, L, S), or (G, L, S) where they depend on the point
    # (L, S), added to distances: inf where a level has fewer than S, else 0. None if none has.
    padding: Tensor | None = None

    @classmethod
    def from_lists(cls, level_inds: list[list[int]], device: torch.device) -> "Slots":
        length = max(len(inds) for inds in level_inds)
        if all(len(inds) == length for inds in level_inds):
            return cls(torch.tensor([level_inds], device=device))
        prior_inds = [inds + inds[:1] * (length - len(inds)) for inds in level_inds]
        padding = [[0.0] * len(inds) + [math.inf] * (length - len(inds)) for inds in level_inds]
        return cls(torch.tensor([prior_inds], device=device), torch.tensor(padding, device=device))


class Placement(NamedTuple):
    """How many cells each point's windows are from the top-left corner. Each is (2, G, L)."""

    wanted: Tensor  # to be centered on the point
    allowed: Tensor  # to stay on the map too
    shift: Tensor  # in whole cells


class Windows:
    """A window on each level, large enough for k priors. Tables are (2, 1, L), for x and y."""

    def __init__(self, grids: tuple[Grid, ...], k: int, device: torch.device) -> None:
        sizes = [_window_size(grid, k) for grid in grids]
        starts = level_starts([grid.num_priors for grid in grids])
        levels = zip(grids, sizes, starts, strict=True)
        self.top_left_slots = Slots.from_lists([_window_inds(*level) for level in levels], device)

        def table(pairs: list[tuple[float, float]]) -> Tensor:
            return torch.tensor(pairs, device=device).T[:, None].contiguous()

        size = table(sizes)  # type: ignore[arg-type]
        map_size = table([grid.size for grid in grids])
        radius = (size - 1) / 2  # cells from a window's middle to its outermost cell
        self.stride = table([grid.stride for grid in grids]).float()
        self.middle = table([grid.origin for grid in grids]) + radius * self.stride
        self.max_shift = (map_size - size).float()
        self.index_step = table([(g.num_base_priors, g.num_base_priors * g.size[0]) for g in grids])

        # For the proof. Priors may lie a little off their grid.
        slack = 2 * SAME_PLACE / self.stride
        self.radius = radius + slack
        self.cells_to_outside = torch.where(size < map_size, radius + 1 - slack, math.inf)
        self.safe_stride = self.stride * FP32_MARGIN
        # A point is within half a cell of the middle, unless the border stops the window.
        safe_distance = ((self.cells_to_outside - 0.5) * self.safe_stride).square().amin(0)
        self.safe_key = last_key_at(safe_distance)  # (1, L)

    def place(self, points: Tensor) -> Placement:
        """Center the windows on points (2, G), shifted inward at the borders."""
        wanted = (points.unsqueeze(2) - self.middle).div_(self.stride)
        allowed = wanted.clamp_min(0).clamp_max_(self.max_shift)
        return Placement(wanted, allowed, allowed.round())

    def slots(self, shift: Tensor) -> Slots:
        """The priors (G, L, S) in windows that are shifted by whole cells (2, G, L)."""
        across, down = shift.long().mul_(self.index_step).unbind()
        prior_inds = across.add_(down).unsqueeze(2) + self.top_left_slots.prior_inds
        return Slots(prior_inds, self.top_left_slots.padding)

    def unproved(self, placement: Placement, keys: Tensor) -> Tensor | None:
        """Where (G, L) a prior outside the window might beat one of the keys (G, L, k), if any."""
        kth_keys = keys.amax(2)
        if not (kth_keys > self.safe_key).any():
            return None

        # Near a corner of the map, the proof needs the point's place. A prior outside the window
        # is at least `beyond` away on one axis, and at least `off_map` on the other. A window
        # that the border has stopped reaches further on its open side.
        stopped = (placement.wanted - placement.allowed).abs_()
        rounded = (placement.allowed - placement.shift).abs_()
        beyond = (stopped + self.cells_to_outside).sub_(rounded).mul_(self.safe_stride)
        off_map = stopped.sub_(self.radius).relu_().mul_(self.safe_stride).flip(0)
        nearest_outside = beyond.square_().addcmul_(off_map, off_map).amin(0)
        unproved = kth_keys > last_key_at(nearest_outside)
        return unproved if unproved.any() else None


@lru_cache(maxsize=1024)
def windows_of(grids: tuple[Grid, ...], k: int, device: torch.device) -> Windows:
    return Windows(grids, k, device)


def _window_size(grid: Grid, k: int) -> tuple[int, int]:
    """Wide enough for a half disc of k priors, the shape that they take at a border."""
    num_cells = math.ceil(k / grid.num_base_priors)
    diameter = 2 * math.sqrt(2 * num_cells / math.pi)
    aspect = math.sqrt(grid.stride[0] / grid.stride[1])
    width = min(math.ceil(diameter / aspect), grid.size[0])
    height = min(math.ceil(diameter * aspect), grid.size[1])
    # On a narrow map the k priors stretch along the other axis.
    height = min(max(height, math.ceil(num_cells / width) + 2), grid.size[1])
    width = min(max(width, math.ceil(num_cells / height) + 2), grid.size[0])
    return width, height


def _window_inds(grid: Grid, size: tuple[int, int], level_start: int) -> list[int]:
    """The priors in a window at the level's top-left corner."""
    width, height = size
    row_length = grid.size[0] * grid.num_base_priors
    return [
        level_start + row * row_length + position
        for row in range(height)
        for position in range(width * grid.num_base_priors)
    ]
