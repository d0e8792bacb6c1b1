"""COCO's AP on a fast evaluator, counting every detection that the model gives."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec
from faster_coco_eval import COCO, COCOeval_faster
from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric
from pycocotools import mask as rle

from mmdet_ext.data import checks
from mmdet_ext.data.dataset import load_split
from mmdet_ext.data.masks import outline, parse_mask
from mmdet_ext.data.records import Split
from mmdet_ext.data.source import refuse
from mmdet_ext.evaluation.results import coco_results

AP_NAMES = ("mAP", "mAP_50", "mAP_75", "mAP_s", "mAP_m", "mAP_l")  # as COCOeval.stats begins
COCO_MAX_DETS = 100
ALL_AREAS = 0  # the index of that range of areas in COCOeval's results


def _mask_area(mask: Any, height: int, width: int) -> float:
    """The pixels in a COCO mask: polygons, plain run lengths or compressed ones."""
    if isinstance(mask, list):
        mask = rle.merge(rle.frPyObjects(mask, height, width))
    elif isinstance(mask["counts"], list):
        mask = rle.frPyObjects(mask, height, width)
    return float(rle.area(mask))


def _annotation(split: Split, ind: int, labels: Sequence[int], with_masks: bool) -> dict[str, Any]:
    """One object of the split as a COCO annotation."""
    img_ind = int(split.img_inds[ind])
    bbox = split.bboxes[ind].tolist()
    x1, y1, x2, y2 = bbox
    area = float(split.areas[ind])
    mask = parse_mask(split.masks[ind]) if with_masks or math.isnan(area) else None
    if math.isnan(area):  # the file gave none that can be trusted
        image = split.images[img_ind]
        area = _mask_area(mask, image.height, image.width) if mask else (x2 - x1) * (y2 - y1)
    annotation = dict(
        id=ind + 1,  # COCOeval takes 0 for "not matched"
        image_id=img_ind,
        category_id=labels[split.labels[ind]] + 1,
        bbox=[x1, y1, x2 - x1, y2 - y1],
        area=area,
        iscrowd=int(split.crowd[ind]),
    )
    if with_masks:
        annotation["segmentation"] = mask or outline(bbox)
    return annotation


def as_coco(split: Split, labels: Sequence[int], with_masks: bool) -> COCO:
    """The ground truth, numbered as ``FolderDataset`` and ``coco_results`` number it."""
    annotations = [_annotation(split, ind, labels, with_masks) for ind in range(len(split.bboxes))]
    images = [
        dict(id=img_ind, width=image.width, height=image.height)
        for img_ind, image in enumerate(split.images)
    ]
    categories = [dict(id=label + 1) for label in labels]
    return COCO(dict(images=images, annotations=annotations, categories=categories))


def _evaluate(coco_gt: COCO, encoded_results: Sequence[bytes], iou_type: str) -> COCOeval_faster:
    """Run the evaluator on each image's results, for ``bbox`` or ``segm``."""
    results_per_img = [msgspec.json.decode(encoded) for encoded in encoded_results]
    results = [result for img_results in results_per_img for result in img_results]
    # loadRes takes a detection's area from its box if it has one, and else from its mask.
    unused_key = "segmentation" if iou_type == "bbox" else "bbox"
    for result in results:
        result.pop(unused_key, None)
    coco_eval = COCOeval_faster(coco_gt, coco_gt.loadRes(results), iou_type)
    most_in_an_image = max(len(img_results) for img_results in results_per_img)
    coco_eval.params.maxDets = [max(COCO_MAX_DETS, most_in_an_image)]
    coco_eval.run()
    return coco_eval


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
        classwise: Whether to give each class's AP too, as ``bbox_AP_<class>``.
        collect_device: Where the processes gather their results: ``cpu`` or ``gpu``.
        prefix: What the names of the figures begin with, in place of ``coco``.
        collect_dir: The folder through which results are gathered on the CPU.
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
    ) -> None:
        super().__init__(collect_device=collect_device, prefix=prefix, collect_dir=collect_dir)
        self.source = source
        self.split = split
        self.seed = seed
        self.classwise = classwise
        self.metrics = [metric] if isinstance(metric, str) else list(metric)
        if not set(self.metrics) <= {"bbox", "segm"}:
            raise ValueError(f"metric must be 'bbox', 'segm' or both, not {metric!r}.")

    @cached_property
    def _ground_truth(self) -> tuple[Split, list[int]]:
        """The split and the label of each of its classes. It needs ``dataset_meta`` to be set."""
        classes = self.dataset_meta["classes"]
        gt_split, labels = load_split(self.source, self.split, self.seed, classes)
        if "segm" in self.metrics:
            refuse(checks.missing_masks(gt_split))
        return gt_split, labels

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        """Keep the ``pred_instances`` of each data sample of a batch."""
        for sample in data_samples:
            self._require_own_image(sample)
            if "segm" in self.metrics and "masks" not in sample["pred_instances"]:
                raise ValueError("metric has 'segm', but the model predicts no masks.")
            results = coco_results(sample["pred_instances"], sample["img_id"])
            # As JSON: mmengine would visit every number of a list of dicts, and pickle them.
            self.results.append(msgspec.json.encode(results))

    def _require_own_image(self, sample: dict) -> None:
        """Refuse a sample whose id means another image in the metric's split."""
        gt_split, _ = self._ground_truth
        img_id = sample["img_id"]
        img_path = sample.get("img_path")
        if img_id not in range(len(gt_split.images)) or gt_split.images[img_id].path != img_path:
            raise ValueError(
                f"{img_path} is not image {img_id} of the {self.split} split of {self.source}. "
                "Give the metric the data set's source, split and seed."
            )

    def compute_metrics(self, results: list[bytes]) -> dict[str, float]:
        """Evaluate what ``process`` kept.

        Args:
            results: Each image's COCO results, as JSON.

        Returns:
            ``bbox_mAP``, ``bbox_mAP_50`` and so on, rounded as ``CocoMetric`` does.
        """
        gt_split, labels = self._ground_truth
        coco_gt = as_coco(gt_split, labels, with_masks="segm" in self.metrics)
        figures: dict[str, float] = {}
        for iou_type in self.metrics:
            coco_eval = _evaluate(coco_gt, results, iou_type)
            for name, ap in zip(AP_NAMES, coco_eval.stats, strict=False):
                figures[f"{iou_type}_{name}"] = ap
            if self.classwise:
                # (IoU thresholds, recalls, classes), at the one limit of detections
                precisions = coco_eval.eval["precision"][:, :, :, ALL_AREAS, -1]
                class_aps = precisions.mean(axis=(0, 1))
                for name, ap in zip(self.dataset_meta["classes"], class_aps, strict=True):
                    figures[f"{iou_type}_AP_{name}"] = ap
        return {name: round(float(value), 3) for name, value in figures.items()}
