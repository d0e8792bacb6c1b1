"""Priors and the grids they lie on, read from the priors where the caller does not say."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

SAME_PLACE = 0.02  # pixels; the centres of one cell's anchors differ by rounding
MAX_ANCHORS = 32  # in a cell; priors with more are searched as if they were no grid
MAX_LEVELS = 16


class Grid(NamedTuple):
    """One level: rows of cells, each with ``anchors`` priors. Pairs are (x, y)."""

    size: tuple[int, int]
    origin: tuple[float, float]  # the centre of the first cell
    stride: tuple[float, float]
    anchors: int

    @property
    def priors(self) -> int:
        return self.size[0] * self.size[1] * self.anchors


class Priors(NamedTuple):
    """The priors of all levels, one after the other."""

    boxes: Tensor  # (P, 4)
    centres: Tensor  # (2, P)
    counts: tuple[int, ...]  # of each level; none is 0
    grids: tuple[Grid, ...] | None  # None if the priors are not known to lie on grids


def level_starts(counts: Sequence[int]) -> list[int]:
    return [0, *accumulate(counts[:-1])]


def read_grids(centres: Tensor, counts: tuple[int, ...]) -> tuple[Grid, ...] | None:
    """Guess each level's grid from a few priors, then hold every prior against the guess."""
    probed = centres.take(_probes(counts, centres.device))
    guess = _guess(probed.cpu().numpy().tobytes(), counts, centres.device)
    if guess is None:
        return None
    error = centres.clone()
    for line, where in guess.lines:
        error.as_strided(*where).sub_(line)
    return guess.grids if float(error.abs_().max()) <= SAME_PLACE else None


class _Guess(NamedTuple):
    grids: tuple[Grid, ...]
    # Each level's x along a row and y down a column, with the size, stride and offset
    # of the matrix in the centres that should repeat it.
    lines: list[tuple[Tensor, tuple[tuple[int, int], tuple[int, int], int]]]


@lru_cache(maxsize=1024)
def _guess(probed: bytes, counts: tuple[int, ...], device: torch.device) -> _Guess | None:
    xs, ys = memoryview(probed).cast("f", (2, len(counts), MAX_ANCHORS + 2)).tolist()
    grids, lines = [], []
    for level, start in enumerate(level_starts(counts)):
        grid = _guess_grid(xs[level], ys[level], counts[level])  # type: ignore[index]
        if grid is None:
            return None
        x, y = (
            torch.linspace(origin, origin + (size - 1) * stride, size, device=device)
            for size, origin, stride in zip(*grid[:3], strict=True)
        )
        row = grid.size[0] * grid.anchors
        layout = (grid.size[1], row), (row, 1)
        lines.append((x.repeat_interleave(grid.anchors), (*layout, start)))
        lines.append((y[:, None], (*layout, start + sum(counts))))
        grids.append(grid)
    return _Guess(tuple(grids), lines)


@lru_cache(maxsize=1024)
def _probes(counts: tuple[int, ...], device: torch.device) -> Tensor:
    """Where the centres hold each level's first priors, and its last: (2, L, MAX_ANCHORS + 2)."""
    steps = torch.arange(MAX_ANCHORS + 2)
    steps[-1] = max(counts)
    starts, lasts = torch.tensor([level_starts(counts), [n - 1 for n in counts]])[..., None]
    x = starts + steps.minimum(lasts)
    return torch.stack([x, x + sum(counts)]).to(device)


def _guess_grid(xs: list[float], ys: list[float], count: int) -> Grid | None:
    x, y = xs[0], ys[0]
    elsewhere = (i for i in range(len(xs)) if abs(xs[i] - x) + abs(ys[i] - y) > 2 * SAME_PLACE)
    anchors = next(elsewhere, None)
    if anchors is None:
        return Grid((1, 1), (x, y), (1.0, 1.0), count)
    step, across, down = xs[anchors] - x, xs[-1] - x, ys[-1] - y
    width = round(across / step) + 1 if step > SAME_PLACE else 1
    if width < 1 or count % (width * anchors):
        return None
    height = count // (width * anchors)
    stride_x = across / (width - 1) if width > 1 else down / max(height - 1, 1)
    stride_y = down / (height - 1) if height > 1 else stride_x
    if min(stride_x, stride_y) < 0.5:
        return None
    return Grid((width, height), (x, y), (stride_x, stride_y), anchors)


def read_level_counts(boxes: Tensor, centres: Tensor) -> tuple[int, ...]:
    """Split priors into levels: each runs in reading order, with larger priors than the last."""
    total = centres.shape[1]
    dx, dy = centres.diff().unbind()
    goes_back = (dy < -SAME_PLACE) | ((dy <= SAME_PLACE) & (dx < -SAME_PLACE))
    starts = {0, *(goes_back.nonzero()[:, 0] + 1).tolist()}

    # A level of one row or cell can be followed without going back, but then the priors grow.
    # Where they also shrink, cells have lost anchors at the border, and size says nothing.
    moves = dx[:MAX_ANCHORS].abs() + dy[:MAX_ANCHORS].abs() > 2 * SAME_PLACE
    anchors = [*moves.tolist(), True].index(True) + 1
    growth = (boxes[::anchors, 2] - boxes[::anchors, 0]).diff()
    if not (growth < -2 * SAME_PLACE).any():
        starts.update((((growth > 2 * SAME_PLACE).nonzero()[:, 0] + 1) * anchors).tolist())

    if len(starts) > MAX_LEVELS:
        raise ValueError(
            f"The {total} priors do not come level by level and row by row: they would make "
            f"{len(starts)} levels. Pass num_level_priors, or use the priors of a feature pyramid."
        )
    return tuple(end - start for start, end in pairwise([*sorted(starts), total]))
