"""COCO's AP on a fast evaluator, counting every detection that the model gives."""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import msgspec
import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric
from pycocotools import mask as rle

from mmdet_ext.data import checks
from mmdet_ext.data.dataset import load_split
from mmdet_ext.data.masks import outline, parse_mask
from mmdet_ext.data.records import Split
from mmdet_ext.data.source import refuse

NAMES = ("mAP", "mAP_50", "mAP_75", "mAP_s", "mAP_m", "mAP_l")


def coco_results(found: Any, image_id: Any) -> list[dict[str, Any]]:
    """One image's detections as COCO results; a ``category_id`` is the label plus one."""
    boxes = found["bboxes"].double().cpu().numpy().copy()
    boxes[:, 2:] -= boxes[:, :2]
    rows = zip(
        boxes.tolist(), found["scores"].tolist(), (found["labels"] + 1).tolist(), strict=True
    )
    results = [dict(image_id=image_id, category_id=c, bbox=box, score=s) for box, s, c in rows]
    if "masks" in found:
        for result, mask in zip(results, found["masks"].cpu().numpy().view(np.uint8), strict=True):
            result["segmentation"] = _encode(mask)
    return results


def _encode(pixels: np.ndarray) -> dict[str, Any]:
    """COCO's run lengths, column by column. Only the mask's own box is transposed."""
    height, width = pixels.shape
    left, top, columns, rows = cv2.boundingRect(pixels)
    box = cv2.transpose(pixels[top : top + max(rows, 1), left : left + max(columns, 1)])
    line = cv2.copyMakeBorder(box, 0, 0, 1, 1, cv2.BORDER_CONSTANT).ravel()
    x, y = np.divmod((line[1:] != line[:-1]).nonzero()[0], rows + 2)
    edges = (x + left) * height + y + top
    if rows == height:  # a run that goes on in the next column has no edge there
        edges, times = np.unique(edges, return_counts=True)
        edges = edges[times == 1]
    bounds = np.concatenate([[0], edges[edges < pixels.size], [pixels.size]])
    counts = bounds[1:] - bounds[:-1]
    encoded = rle.frPyObjects(dict(size=[height, width], counts=counts), height, width)
    return dict(size=encoded["size"], counts=encoded["counts"].decode())


def _mask_area(mask: Any, height: int, width: int) -> float:
    if isinstance(mask, list):
        mask = rle.merge(rle.frPyObjects(mask, height, width))
    elif isinstance(mask["counts"], list):
        mask = rle.frPyObjects(mask, height, width)
    return float(rle.area(mask))


def as_coco(split: Split, labels: Sequence[int], with_masks: bool) -> COCO:
    """The ground truth, numbered as ``FolderDataset`` and ``coco_results`` number it."""
    annotations: list[dict[str, Any]] = []
    columns = split.img_inds, split.bboxes, split.labels, split.crowd, split.areas, split.masks
    for image, box, label, crowd, area, raw in zip(*(c.tolist() for c in columns), strict=True):
        x, y, width, height = box[0], box[1], box[2] - box[0], box[3] - box[1]
        mask = parse_mask(raw) if with_masks or math.isnan(area) else None
        if math.isnan(area):
            shape = split.images[image].height, split.images[image].width
            area = _mask_area(mask, *shape) if mask else width * height
        annotation = dict(id=len(annotations) + 1, image_id=image, category_id=labels[label] + 1)
        annotation |= dict(bbox=[x, y, width, height], area=area, iscrowd=int(crowd))
        annotations.append(
            annotation | (dict(segmentation=mask or outline(box)) if with_masks else {})
        )
    images = [
        dict(id=i, width=image.width, height=image.height) for i, image in enumerate(split.images)
    ]
    categories = [dict(id=label + 1) for label in labels]
    return COCO(dict(images=images, annotations=annotations, categories=categories))


@METRICS.register_module(force=True)
class FastCocoMetric(BaseMetric):
    """Gives ``CocoMetric``'s figures for a ``FolderDataset``, and stays right on crowded images.

    COCO counts the best 100 detections of a class in an image. This counts all, so the model's
    ``max_per_img`` is the one limit; up to 100 the two agree.

    Args:
        source, split, seed: As in the data set.
        metric: ``bbox``, ``segm``, or a list of them.
        classwise: Also give each class's AP, as ``bbox_AP_<class>``.
    """

    default_prefix = "coco"

    def __init__(
        self,
        source: str,
        split: str = "val",
        seed: int = 0,
        metric: str | Sequence[str] = "bbox",
        classwise: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.source, self.split, self.seed, self.classwise = source, split, seed, classwise
        self.kinds = [metric] if isinstance(metric, str) else list(metric)
        if not set(self.kinds) <= {"bbox", "segm"}:
            raise ValueError(f"metric must be 'bbox', 'segm' or both, not {metric!r}.")
        self.truth: tuple[Split, list[int]] | None = None

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        if self.truth is None:
            self.truth = load_split(
                self.source, self.split, self.seed, self.dataset_meta["classes"]
            )
            refuse(checks.missing_masks(self.truth[0]) if "segm" in self.kinds else [])
        for sample in data_samples:
            if "segm" in self.kinds and "masks" not in sample["pred_instances"]:
                raise ValueError("metric has 'segm', but the model predicts no masks.")
            paths = [
                image.path
                for image in self.truth[0].images[sample["img_id"] : sample["img_id"] + 1]
            ]
            if paths != [sample.get("img_path")]:
                raise ValueError(
                    f"{sample.get('img_path')} is not image {sample['img_id']} of the {self.split} "
                    f"split of {self.source}. Give the metric the data set's source, split "
                    "and seed."
                )
            # As JSON: mmengine would visit every number of a list of dicts, and pickle them.
            results = coco_results(sample["pred_instances"], sample["img_id"])
            self.results.append(msgspec.json.encode(results))

    def compute_metrics(self, results: list[bytes]) -> dict[str, float]:
        assert self.truth is not None
        truth = as_coco(*self.truth, "segm" in self.kinds)
        figures: dict[str, float] = {}
        for kind in self.kinds:
            images = [msgspec.json.decode(image) for image in results]
            found = [result for image in images for result in image]
            for result in found:  # loadRes takes the area from a box if there is one
                result.pop("segmentation" if kind == "bbox" else "bbox", None)
            evaluation = COCOeval_faster(truth, truth.loadRes(found), kind)
            evaluation.params.maxDets = [max(100, *map(len, images))]
            evaluation.run()
            figures |= dict(
                zip((f"{kind}_{name}" for name in NAMES), evaluation.stats, strict=False)
            )
            if self.classwise:
                precision = evaluation.eval["precision"][:, :, :, 0, -1].mean((0, 1))
                names = (f"{kind}_AP_{name}" for name in self.dataset_meta["classes"])
                figures |= dict(zip(names, precision, strict=True))
        return {name: round(float(value), 3) for name, value in figures.items()}
