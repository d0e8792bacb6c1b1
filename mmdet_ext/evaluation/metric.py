"""COCO's AP, counting every detection that the model gives."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric

from mmdet_ext.data import checks
from mmdet_ext.data.dataset import load_split
from mmdet_ext.data.source import refuse
from mmdet_ext.evaluation.average_precision import coco_figures, mean_ap, precision_curves
from mmdet_ext.evaluation.matching import ALL_AREAS, Matches, match_image
from mmdet_ext.evaluation.truth import ImageTruth, truth_by_image

# mmengine logs the mean over past evaluations for a key with one of these words, and splits keys
# at a slash.
INTERPRETED_IN_KEYS = re.compile("loss|time|grad_norm|/")


def class_ap_key(iou_type: str, label: int, name: str) -> str:
    """The key of a class's AP. It has the label in place of a name that mmengine would act on."""
    if INTERPRETED_IN_KEYS.search(name):
        return f"{iou_type}_AP{label}"
    return f"{iou_type}_AP_{name}"


@METRICS.register_module(force=True)
class FastCocoMetric(BaseMetric):
    """Gives ``CocoMetric``'s figures for a ``FolderDataset``, and stays right on crowded images.

    COCO counts the best 100 detections of a class in an image. This counts all, so the model's
    ``max_per_img`` is the one limit; up to 100 the two agree.

    Args:
        source: The data set's folder, or its one COCO file.
        split: ``train``, ``val`` or ``test``.
        seed: The data set's seed, by which a folder without a val split is divided.
        metric: ``bbox``, ``segm``, or a list of them.
        classwise: Whether to give each class's AP too, as ``bbox_AP_<class>``. For a name with
            ``loss``, ``time``, ``grad_norm`` or a slash in it, the key is ``bbox_AP<label>``.
        collect_device: Where the processes gather their results: ``cpu`` or ``gpu``.
        prefix: What the names of the figures begin with, in place of ``coco``.
        collect_dir: The folder through which results are gathered on the CPU.
        split_file: The data set's ``split_file``.
    """

    default_prefix = "coco"

    def __init__(
        self,
        source: str,
        split: str = "val",
        seed: int = 0,
        metric: str | Sequence[str] = "bbox",
        classwise: bool = False,
        collect_device: str = "cpu",
        prefix: str | None = None,
        collect_dir: str | None = None,
        split_file: str | None = None,
    ) -> None:
        super().__init__(collect_device=collect_device, prefix=prefix, collect_dir=collect_dir)
        self.source = source
        self.split = split
        self.seed = seed
        self.split_file = split_file
        self.classwise = classwise
        self.metrics = [metric] if isinstance(metric, str) else list(metric)
        if not set(self.metrics) <= {"bbox", "segm"}:
            raise ValueError(f"metric must be 'bbox', 'segm' or both, not {metric!r}.")

    @cached_property
    def _truths(self) -> list[ImageTruth]:
        """The objects of each image. It needs ``dataset_meta`` to be set."""
        classes = self.dataset_meta["classes"]
        gt_split, labels = load_split(self.source, self.split, self.seed, classes, self.split_file)
        if "segm" in self.metrics:
            refuse(checks.missing_masks(gt_split))
        return truth_by_image(gt_split, labels)

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        """Match the ``pred_instances`` of each data sample of a batch with its image's objects."""
        for sample in data_samples:
            self._require_own_image(sample)
            img_ind = sample["img_id"]
            pred_instances = sample["pred_instances"]
            if "segm" in self.metrics and "masks" not in pred_instances:
                raise ValueError("metric has 'segm', but the model predicts no masks.")
            truth = self._truths[img_ind]
            self.results.append(
                {kind: match_image(img_ind, truth, pred_instances, kind) for kind in self.metrics}
            )

    def _require_own_image(self, sample: dict) -> None:
        """Refuse a sample whose id means another image in the metric's split."""
        img_id = sample["img_id"]
        img_path = sample.get("img_path")
        if img_id not in range(len(self._truths)) or self._truths[img_id].image.path != img_path:
            raise ValueError(
                f"{img_path} is not image {img_id} of the {self.split} split of {self.source}. "
                "Give the metric the data set's source, split and seed."
            )

    def compute_metrics(self, results: list[dict[str, Matches]]) -> dict[str, float]:
        """Sum up what ``process`` matched.

        Args:
            results: Each image's matches, for each of the metrics.

        Returns:
            ``bbox_mAP``, ``bbox_mAP_50`` and so on, rounded as ``CocoMetric`` does.
        """
        classes = self.dataset_meta["classes"]
        figures: dict[str, float] = {}
        for iou_type in self.metrics:
            matches = [result[iou_type] for result in results]
            curves = precision_curves(self._truths, matches, len(classes))
            for name, ap in coco_figures(curves).items():
                figures[f"{iou_type}_{name}"] = ap
            if self.classwise:
                for label, name in enumerate(classes):
                    figures[class_ap_key(iou_type, label, name)] = mean_ap(curves[label, ALL_AREAS])
        return {name: round(value, 3) for name, value in figures.items()}
