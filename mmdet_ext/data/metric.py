"""COCO's AP on a fast evaluator, counting every detection that the model gives."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric
from pycocotools import mask as rle
from torch import Tensor

from mmdet_ext.data.named_coco import category_ids

NAMES = ("mAP", "mAP_50", "mAP_75", "mAP_s", "mAP_m", "mAP_l")


def coco_results(found: Any, image_id: Any) -> list[dict[str, Any]]:
    """One image's detections as COCO results, with the label as ``category_id``."""
    boxes = found["bboxes"].double().cpu().numpy().copy()
    boxes[:, 2:] -= boxes[:, :2]
    rows = zip(boxes.tolist(), found["scores"].tolist(), found["labels"].tolist(), strict=True)
    results = [dict(image_id=image_id, category_id=c, bbox=box, score=s) for box, s, c in rows]
    if "masks" in found:
        for result, mask in zip(results, found["masks"], strict=True):
            result["segmentation"] = _encode(mask)
    return results


def _encode(mask: Tensor) -> dict[str, Any]:
    encoded = rle.encode(np.asfortranarray(mask.cpu().numpy().view(np.uint8)))
    return dict(size=encoded["size"], counts=encoded["counts"].decode())


@METRICS.register_module(force=True)
class FastCocoMetric(BaseMetric):
    """Gives ``CocoMetric``'s figures under its names, and stays right on crowded images.

    COCO counts the best 100 detections of a class in an image. This counts all, so the model's
    ``max_per_img`` is the one limit; up to 100 the two agree. Labels follow the class names, as
    ``NamedCocoDataset`` gives them.

    Args:
        ann_file: The ground truth, in COCO's format.
        metric: ``bbox``, ``segm``, or a list of them.
    """

    default_prefix = "coco"

    def __init__(self, ann_file: str, metric: str | Sequence[str] = "bbox", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ann_file = ann_file
        self.kinds = [metric] if isinstance(metric, str) else list(metric)
        if not set(self.kinds) <= {"bbox", "segm"}:
            raise ValueError(f"metric must be 'bbox', 'segm' or both, not {metric!r}.")
        if not Path(ann_file).is_file():
            raise FileNotFoundError(f"The evaluator's ann_file {ann_file} does not exist.")

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            if "segm" in self.kinds and "masks" not in sample["pred_instances"]:
                raise ValueError("metric has 'segm', but the model predicts no masks.")
            self.results.append(coco_results(sample["pred_instances"], sample["img_id"]))

    def compute_metrics(self, results: list[list[dict]]) -> dict[str, float]:
        truth = COCO(self.ann_file)
        ids = category_ids(truth, self.dataset_meta["classes"], self.ann_file)
        found = [r | dict(category_id=ids[r["category_id"]]) for image in results for r in image]
        most = max(Counter(result["image_id"] for result in found).values(), default=0)
        figures = {}
        for kind in self.kinds:
            other = "segmentation" if kind == "bbox" else "bbox"  # it would set the area
            detections = truth.loadRes([{k: v for k, v in r.items() if k != other} for r in found])
            evaluation = COCOeval_faster(truth, detections, kind)
            evaluation.params.catIds, evaluation.params.maxDets = ids, [max(most, 100)]
            evaluation.run()
            values = zip(NAMES, evaluation.stats, strict=False)
            figures |= {f"{kind}_{name}": round(float(value), 3) for name, value in values}
        return figures
