"""One image's detections, and how far two sets of them agree."""

from typing import NamedTuple

from torch import Tensor

from mmdet_ext.functional.boxes import chunks

SAME_PIXELS, SAME_SCORE = 0.1, 1e-3


class Detections(NamedTuple):
    boxes: Tensor  # (M, 4)
    scores: Tensor
    labels: Tensor

    def at(self, index: Tensor) -> "Detections":
        return Detections(*(field.index_select(0, index) for field in self))

    def only(self, keep: Tensor) -> "Detections":
        return self.at(keep.nonzero().view(-1))


def _without_twin(some: Detections, others: Detections) -> int:
    count = len(some.scores)
    for rows in chunks(count, len(others.scores)):
        twin: Tensor = (some.boxes[rows, None] - others.boxes).abs().amax(2) <= SAME_PIXELS
        twin &= (some.scores[rows, None] - others.scores).abs() <= SAME_SCORE
        count -= int((twin & (some.labels[rows, None] == others.labels)).any(1).sum())
    return count


def disagreements(first: Detections, second: Detections) -> int:
    """The detections that the other set lacks, counted in the set that has more of them."""
    return max(_without_twin(first, second), _without_twin(second, first))
