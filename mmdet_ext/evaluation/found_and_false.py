"""The two figures by which CentripetalNet's paper tells groupings apart."""

from collections.abc import Sequence
from typing import Any

from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric
from torchvision.ops import box_iou

HIT, HIGH_SCORE = 0.5, 0.5


@METRICS.register_module(force=True)
class FoundAndFalse(BaseMetric):
    """``recall``: the share of objects that a detection of their class overlaps by half.

    ``false``: the detections in an image that score 0.5 or more, and so overlap none.
    """

    default_prefix = "pairs"

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            truth, found = sample["gt_instances"], sample["pred_instances"]
            hit = box_iou(truth["bboxes"].to(found["bboxes"]), found["bboxes"]) >= HIT
            hit &= truth["labels"].to(found["labels"])[:, None] == found["labels"]
            false = ~hit.any(0) & (found["scores"] >= HIGH_SCORE)
            self.results.append((len(hit), int(hit.any(1).sum()), int(false.sum())))

    def compute_metrics(self, results: list[tuple[int, int, int]]) -> dict[str, float]:
        objects, found, false = map(sum, zip(*results, strict=True))
        return dict(recall=found / max(objects, 1), false=false / len(results))
