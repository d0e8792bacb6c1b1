"""The priors of a feature pyramid, and which of them an image can use."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from torch import Tensor

SAME_PLACE = 0.02  # pixels; the centers of one cell's anchors differ by rounding


class Grid(NamedTuple):
    """One level: rows of cells, each with ``num_base_priors`` priors. Pairs are (x, y)."""

    size: tuple[int, int]  # in cells
    origin: tuple[float, float]  # the center of the first cell
    stride: tuple[float, float]
    num_base_priors: int

    @property
    def num_priors(self) -> int:
        return self.size[0] * self.size[1] * self.num_base_priors


class Priors(NamedTuple):
    """The priors of all levels, in mmdet's order: by level, row, column and base prior."""

    bboxes: Tensor  # (P, 4)
    centers: Tensor  # (2, P)
    num_level_priors: tuple[int, ...]  # none is 0
    grids: tuple[Grid, ...] | None  # None if the priors are not known to lie on grids


class PriorMasks(NamedTuple):
    """Priors that some images rule out. Each mask is (B, P), or None if it rules out none."""

    valid: Tensor | None = None  # False for a prior outside the image, which does not count at all
    ignored: Tensor | None = None  # True for one in an ignore region

    def usable(self) -> Tensor | None:
        """Which priors may be positive or negative; None if all may."""
        if self.ignored is None:
            return self.valid
        return ~self.ignored if self.valid is None else self.valid & ~self.ignored


NO_MASKS = PriorMasks()


def level_starts(num_level_priors: Sequence[int]) -> list[int]:
    """The index of each level's first prior."""
    return [0, *accumulate(num_level_priors[:-1])]
