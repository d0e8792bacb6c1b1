"""One image's detections, and how far two sets of them agree."""

from typing import NamedTuple

from torch import Tensor

from mmdet_ext.functional.batch import mask_to_inds
from mmdet_ext.functional.boxes import chunk_slices

# Two detections of one class count as the same within these differences.
SAME_PIXELS = 0.1
SAME_SCORE = 1e-3


class Detections(NamedTuple):
    bboxes: Tensor  # (M, 4)
    scores: Tensor  # (M,)
    labels: Tensor  # (M,)

    def take(self, inds: Tensor) -> "Detections":
        return Detections(
            self.bboxes.index_select(0, inds),
            self.scores.index_select(0, inds),
            self.labels.index_select(0, inds),
        )

    def select(self, mask: Tensor) -> "Detections":
        return self.take(mask_to_inds(mask))


def _count_unmatched(dets: Detections, others: Detections) -> int:
    num_matched = 0
    for rows in chunk_slices(len(dets.scores), len(others.scores)):
        same_box = (dets.bboxes[rows, None] - others.bboxes).abs().amax(2) <= SAME_PIXELS
        same_score = (dets.scores[rows, None] - others.scores).abs() <= SAME_SCORE
        same_label = dets.labels[rows, None] == others.labels
        num_matched += int((same_box & same_score & same_label).any(1).sum())
    return len(dets.scores) - num_matched


def disagreements(first: Detections, second: Detections) -> int:
    """The detections that the other set lacks, counted in the set that has more of them."""
    return max(_count_unmatched(first, second), _count_unmatched(second, first))
