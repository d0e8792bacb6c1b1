"""The two figures by which CentripetalNet's paper tells groupings apart."""

from collections.abc import Sequence
from typing import Any

from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric

IOU_THR = 0.5  # from which a detection matches an object of its class
SCORE_THR = 0.5  # from which a detection without a match counts as false


@METRICS.register_module(force=True)
class FoundAndFalse(BaseMetric):
    """Counts the objects that are found, and the confident detections that match none."""

    default_prefix = "pairs"

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        """Match each data sample's ``pred_instances`` with its ``gt_instances``."""
        from torchvision.ops import box_iou  # slow to import

        for sample in data_samples:
            preds = sample["pred_instances"]
            gt_bboxes = sample["gt_instances"]["bboxes"].to(preds["bboxes"])
            gt_labels = sample["gt_instances"]["labels"].to(preds["labels"])
            matches = box_iou(gt_bboxes, preds["bboxes"]) >= IOU_THR  # (num_gts, num_preds)
            matches &= gt_labels[:, None] == preds["labels"]
            is_found = matches.any(dim=1)
            is_false = ~matches.any(dim=0) & (preds["scores"] >= SCORE_THR)
            counts = dict(gts=len(gt_bboxes), found=int(is_found.sum()), false=int(is_false.sum()))
            self.results.append(counts)

    def compute_metrics(self, results: list[dict[str, int]]) -> dict[str, float]:
        """Sum up what ``process`` counted.

        Args:
            results: The counts of each image.

        Returns:
            ``recall``, the share of objects that are found, and ``false``, the mean number of
            false detections in an image.
        """
        num_gts = sum(counts["gts"] for counts in results)
        num_found = sum(counts["found"] for counts in results)
        num_false = sum(counts["false"] for counts in results)
        return dict(recall=num_found / max(num_gts, 1), false=num_false / len(results))
