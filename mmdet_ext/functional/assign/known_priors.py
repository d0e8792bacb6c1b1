"""What was read from the last few sets of priors. Images come in few shapes."""

from typing import NamedTuple

import torch
from torch import Tensor

from mmdet_ext.functional.assign.grid import read_grids, read_level_counts
from mmdet_ext.functional.assign.nearest import is_small_search
from mmdet_ext.functional.assign.priors import Priors
from mmdet_ext.functional.boxes import centers_of_bboxes, require_finite

MAX_KEPT_PRIORS = 200_000  # in all: 4.8 MB, or nine shapes of about 800 x 1344


class _Entry(NamedTuple):
    given_counts: tuple[int, ...] | None  # num_level_priors as the caller gave them
    priors: Priors


class KnownPriors:
    """Priors count as known only if every number is the same, so no caller can mislead it."""

    def __init__(self) -> None:
        self._recent: list[_Entry] = []  # the newest first

    def describe(
        self, bboxes: Tensor, num_level_priors: tuple[int, ...] | None, num_gts: int
    ) -> Priors:
        """Checked priors with their levels, and with their grids if so many boxes need them."""
        if not bboxes.is_contiguous() or bboxes.storage_offset() % 2:  # _identical views them
            bboxes = bboxes.clone(memory_format=torch.contiguous_format)
        for position, entry in enumerate(self._recent):
            if entry.given_counts == num_level_priors and _identical(entry.priors.bboxes, bboxes):
                self._recent.insert(0, self._recent.pop(position))
                return entry.priors

        require_finite(bboxes, "priors")
        centers = centers_of_bboxes(bboxes)
        counts = num_level_priors or read_level_counts(bboxes, centers)
        if is_small_search(counts, num_gts):
            return Priors(bboxes, centers, counts, grids=None)
        priors = Priors(bboxes, centers, counts, read_grids(centers, counts))
        if len(bboxes) <= MAX_KEPT_PRIORS:
            self._remember(_Entry(num_level_priors, priors._replace(bboxes=bboxes.clone())))
        return priors

    def _remember(self, entry: _Entry) -> None:
        self._recent.insert(0, entry)
        while sum(len(kept.priors.bboxes) for kept in self._recent) > MAX_KEPT_PRIORS:
            self._recent.pop()


def _identical(first: Tensor, second: Tensor) -> bool:
    if first.shape != second.shape or first.device != second.device:
        return False
    return torch.equal(first.view(torch.int64), second.view(torch.int64))  # half as many steps
