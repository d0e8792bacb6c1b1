"""What was read from the last few sets of priors. Images come in few shapes."""

import torch
from torch import Tensor

from mmdet_ext.functional import boxes as geometry
from mmdet_ext.functional.assign.grid import Priors, read_grids, read_level_counts
from mmdet_ext.functional.assign.nearest import has_few_slots

MOST_PRIORS = 200_000  # kept in all: 4.8 MB, or nine shapes of about 800 x 1344


def _identical(first: Tensor, second: Tensor) -> bool:
    if (first.shape, first.device) != (second.shape, second.device):
        return False
    return torch.equal(first.view(torch.int64), second.view(torch.int64))  # half as many steps


class KnownPriors:
    """Priors count as known only if every number is the same, so no caller can mislead it."""

    def __init__(self) -> None:
        self._recent: list[tuple[tuple[int, ...] | None, Priors]] = []

    def describe(self, boxes: Tensor, counts: tuple[int, ...] | None, points: int) -> Priors:
        """Checked priors with their levels, and with their grids if so many points need them."""
        if not boxes.is_contiguous() or boxes.storage_offset() % 2:
            boxes = boxes.clone(memory_format=torch.contiguous_format)
        for place, (given, known) in enumerate(self._recent):
            if given == counts and _identical(known.boxes, boxes):
                self._recent.insert(0, self._recent.pop(place))
                return known
        geometry.require_finite(boxes, "priors")
        centres = geometry.box_centers(geometry.to_sides(boxes))
        levels = counts or read_level_counts(boxes, centres)
        if has_few_slots(levels, points):
            return Priors(boxes, centres, levels, None)
        priors = Priors(boxes, centres, levels, read_grids(centres, levels))
        if len(boxes) <= MOST_PRIORS:
            self._recent.insert(0, (counts, priors._replace(boxes=boxes.clone())))
            while sum(len(known.boxes) for _, known in self._recent) > MOST_PRIORS:
                self._recent.pop()
        return priors
