"""Reading levels and grids from the priors themselves, for callers that do not name them."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmdet_ext.functional.assign.priors import SAME_PLACE, Grid, level_starts
from mmdet_ext.functional.batch import mask_to_inds
from mmdet_ext.functional.devices import take

MAX_BASE_PRIORS = 32  # in a cell; priors with more are searched as if they were no grid
MAX_LEVELS = 16
MIN_STRIDE = 0.5
ANOTHER_CELL = 2 * SAME_PLACE  # pixels, in x and y together


class _Guess(NamedTuple):
    grids: tuple[Grid, ...]
    row_xs: list[Tensor]  # (W * A,) for each level: the x of each prior along a row
    column_ys: list[Tensor]  # (H, 1) for each level: the y of each row


def read_grids(centers: Tensor, num_level_priors: tuple[int, ...]) -> tuple[Grid, ...] | None:
    """Guess each level's grid from a few centers (2, P), then hold every one against the guess."""
    probed = take(centers, _probe_inds(num_level_priors, centers.device))
    guess = _guess_grids(probed.cpu().numpy().tobytes(), num_level_priors, centers.device)
    if guess is None:
        return None
    errors = centers.clone()
    levels = errors.view(-1).split(num_level_priors * 2)  # the xs of each level, then the ys
    lines = guess.row_xs + guess.column_ys
    for level, line, grid in zip(levels, lines, guess.grids * 2, strict=True):
        level.view(grid.size[1], -1).sub_(line)
    return guess.grids if float(errors.abs_().max()) <= SAME_PLACE else None


@lru_cache(maxsize=1024)
def _guess_grids(
    probed: bytes, num_level_priors: tuple[int, ...], device: torch.device
) -> _Guess | None:
    """The probed centers come as bytes, which a cache can take as its key."""
    xs, ys = np.frombuffer(probed, np.float32).reshape(2, len(num_level_priors), -1).tolist()
    grids = []
    row_xs = []
    column_ys = []
    for level, num_priors in enumerate(num_level_priors):
        grid = _guess_grid(xs[level], ys[level], num_priors)
        if grid is None:
            return None
        cell_xs, cell_ys = (
            torch.linspace(origin, origin + (size - 1) * stride, size, device=device)
            for size, origin, stride in zip(grid.size, grid.origin, grid.stride, strict=True)
        )
        grids.append(grid)
        row_xs.append(cell_xs.repeat_interleave(grid.num_base_priors))
        column_ys.append(cell_ys[:, None])
    return _Guess(tuple(grids), row_xs, column_ys)


@lru_cache(maxsize=1024)
def _probe_inds(num_level_priors: tuple[int, ...], device: torch.device) -> Tensor:
    """Where the flat centers hold x and y of each level's first priors and its last: (2, L, .)."""
    x_inds = []
    for start, count in zip(level_starts(num_level_priors), num_level_priors, strict=True):
        first = [start + min(step, count - 1) for step in range(MAX_BASE_PRIORS + 1)]
        x_inds.append([*first, start + count - 1])
    inds = torch.tensor(x_inds, device=device)
    return torch.stack([inds, inds + sum(num_level_priors)])


def _guess_grid(xs: Sequence[float], ys: Sequence[float], num_priors: int) -> Grid | None:
    """The one grid that could have these first centers and this last one."""
    x0, y0 = origin = (xs[0], ys[0])
    elsewhere = (i for i in range(len(xs)) if abs(xs[i] - x0) + abs(ys[i] - y0) > ANOTHER_CELL)
    num_base_priors = next(elsewhere, None)
    if num_base_priors is None:
        return Grid((1, 1), origin, (1.0, 1.0), num_priors)

    first_step = xs[num_base_priors] - x0
    span_x = xs[-1] - x0
    span_y = ys[-1] - y0
    width = round(span_x / first_step) + 1 if first_step > SAME_PLACE else 1
    if width < 1 or num_priors % (width * num_base_priors):
        return None
    height = num_priors // (width * num_base_priors)
    stride_x = span_x / (width - 1) if width > 1 else span_y / max(height - 1, 1)
    stride_y = span_y / (height - 1) if height > 1 else stride_x
    if min(stride_x, stride_y) < MIN_STRIDE:
        return None
    return Grid((width, height), origin, (stride_x, stride_y), num_base_priors)


def read_level_counts(bboxes: Tensor, centers: Tensor) -> tuple[int, ...]:
    """Split priors into levels: each runs in reading order, with larger priors than the last."""
    num_priors = centers.shape[1]
    dx, dy = centers.diff().unbind()
    goes_up = dy < -SAME_PLACE
    goes_left = (dy <= SAME_PLACE) & (dx < -SAME_PLACE)
    starts = {0, *(mask_to_inds(goes_up | goes_left) + 1).tolist()}

    # A level of one row or cell can be followed without going back, but then the priors grow.
    # Where they also shrink, cells have lost anchors at the border, and size says nothing.
    moves = (dx[:MAX_BASE_PRIORS].abs() + dy[:MAX_BASE_PRIORS].abs() > ANOTHER_CELL).tolist()
    num_base_priors = 1 + (moves.index(True) if any(moves) else len(moves))
    first_of_cell = bboxes[::num_base_priors]
    growth = (first_of_cell[:, 2] - first_of_cell[:, 0]).diff()
    if not (growth < -ANOTHER_CELL).any():
        grown_cells = mask_to_inds(growth > ANOTHER_CELL) + 1
        starts.update((grown_cells * num_base_priors).tolist())

    if len(starts) > MAX_LEVELS:
        raise ValueError(
            f"The {num_priors} priors do not come level by level and row by row: they would make "
            f"{len(starts)} levels. Pass num_level_priors, or use the priors of a feature pyramid."
        )
    return tuple(end - start for start, end in pairwise([*sorted(starts), num_priors]))
