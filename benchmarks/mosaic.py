"""A run's AP on 4x4 mosaics of its val images, beside that on the same images one by one."""

import argparse
import contextlib
import io
import statistics
from collections.abc import Iterator, Sequence

import mmcv
import numpy as np
from mmdet.registry import DATASETS
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmdet_ext.data.wrappers import inner_dataset
from mmdet_ext.functional.mask_crops import MaskCrop, mask_crops_of
from mmdet_ext.predict import Detector
from mmdet_ext.predict.labels import encode_crop, image_results

SIDE = 4  # images along each side of a mosaic
MAX_DETECTIONS = 100_000  # so that the evaluator counts them all


def mosaic_of(images: Sequence[np.ndarray], columns: int) -> np.ndarray:
    rows = [np.hstack(images[start : start + columns]) for start in range(0, len(images), columns)]
    return np.vstack(rows)


def groups_of_one_size(detector: Detector, with_masks: bool) -> Iterator[list[dict]]:
    """The records of the val images of the most common size, a mosaic's worth at a time."""
    pipeline = [dict(type="LoadAnnotations", with_mask=with_masks)]
    dataset_cfg = inner_dataset(detector.trained.config.val_dataloader)
    dataset = DATASETS.build(dict(dataset_cfg, pipeline=pipeline))
    records = [dataset.get_data_info(ind) for ind in range(len(dataset))]
    size = statistics.mode((record["width"], record["height"]) for record in records)
    records = [record for record in records if (record["width"], record["height"]) == size]
    for start in range(0, len(records) - SIDE**2 + 1, SIDE**2):
        yield records[start : start + SIDE**2]


def annotations_of(
    record: dict, left: int, top: int, img_shape: tuple[int, int], with_masks: bool
) -> Iterator[dict]:
    """An image's objects, at its place in the mosaic."""
    for instance in record["instances"]:
        x1, y1, x2, y2 = instance["bbox"]
        annotation = dict(
            category_id=instance["bbox_label"] + 1,
            bbox=[left + x1, top + y1, x2 - x1, y2 - y1],
            area=(x2 - x1) * (y2 - y1),
            iscrowd=instance["ignore_flag"],
        )
        if with_masks:
            mask = instance["mask"]
            if isinstance(mask, list):
                mask = rle.merge(rle.frPyObjects(mask, record["height"], record["width"]))
            pixels = np.ascontiguousarray(rle.decode(mask), bool)
            annotation["segmentation"] = encode_crop(MaskCrop(pixels, left, top), img_shape)
        yield annotation


def average_precision(truth: dict, results: list[dict], iou_type: str) -> float:
    if not results:
        return 0.0
    with contextlib.redirect_stdout(io.StringIO()):
        coco_gt = COCO()
        coco_gt.dataset = dict(truth, info={})
        coco_gt.createIndex()
        coco_eval = COCOeval(coco_gt, coco_gt.loadRes(results), iou_type)
        coco_eval.params.maxDets = [MAX_DETECTIONS]
        coco_eval.params.areaRng = coco_eval.params.areaRng[:1]  # objects of all sizes
        coco_eval.evaluate()
        coco_eval.accumulate()
    precision = coco_eval.eval["precision"]
    return 100 * precision[precision >= 0].mean()  # it is -1 for a class without objects


def mosaic_aps(detector: Detector) -> dict[str, dict[str, float]]:
    """For boxes, and masks if the model has them: the AP of each way to predict the images."""
    with_masks = getattr(detector.model, "mask_head", None) is not None
    images: list[dict] = []
    annotations: list[dict] = []
    results: dict[str, list[dict]] = {"One by one": [], "Mosaic": [], "Mosaic without tiles": []}
    for image_id, records in enumerate(groups_of_one_size(detector, with_masks)):
        parts = [mmcv.imread(record["img_path"]) for record in records]
        mosaic = mosaic_of(parts, SIDE)
        img_h, img_w = img_shape = mosaic.shape[:2]
        images.append(dict(id=image_id, width=img_w, height=img_h))
        for ind, sample in enumerate(detector.predict(parts, score=0)):
            left = ind % SIDE * img_w // SIDE
            top = ind // SIDE * img_h // SIDE
            for annotation in annotations_of(records[ind], left, top, img_shape, with_masks):
                annotations.append(annotation | dict(id=len(annotations) + 1, image_id=image_id))
            found = sample.pred_instances
            if with_masks:
                found.mask_crops = [crop.moved(left, top) for crop in mask_crops_of(found)]
                del found.masks
            found.bboxes += found.bboxes.new_tensor([left, top, left, top])
            results["One by one"] += image_results(found, image_id, img_shape)
        for way, tile in (("Mosaic", None), ("Mosaic without tiles", 0)):
            ((_, found),) = detector.stream(detector.load(mosaic), 0, tile, batch_size=4)
            results[way] += image_results(found, image_id, img_shape)
    if not images:
        raise SystemExit(f"The run has fewer than {SIDE**2} val images of one size.")
    categories = [dict(id=label + 1) for label in range(len(detector.classes))]
    truth = dict(images=images, annotations=annotations, categories=categories)
    return {
        iou_type: {way: average_precision(truth, some, iou_type) for way, some in results.items()}
        for iou_type in (["bbox", "segm"] if with_masks else ["bbox"])
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.mosaic", description=__doc__)
    parser.add_argument("run", help="a run's folder, whose data is in its place")
    for iou_type, aps in mosaic_aps(Detector(parser.parse_args().run)).items():
        print(f"{iou_type} AP: {'; '.join(f'{way} {ap:.1f}' for way, ap in aps.items())}")


if __name__ == "__main__":
    main()
