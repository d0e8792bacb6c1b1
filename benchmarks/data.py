"""Checking and evaluating, beside pycocotools."""

import contextlib
import io
import json
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from mmdet.datasets import CocoDataset
from mmdet.evaluation import CocoMetric

from benchmarks.measure import BIN, compare_commands, timed
from benchmarks.report import Rows, run_table
from mmdet_ext.analysis.timing import seconds, side_by_side
from mmdet_ext.data.dataset import FolderDataset
from mmdet_ext.data.source import forget_sources, read_source
from mmdet_ext.evaluation.metric import FastCocoMetric

IMAGES, BOXES = 118_000, 860_000  # COCO train
LOAD = "import sys, pycocotools.coco; pycocotools.coco.COCO(sys.argv[1])"


def write_folder(root: Path, coco: dict, images: int, boxes: int, *splits: str) -> Path:
    """The sample, repeated under new ids. Its image files are empty."""
    count = len(coco["images"])
    index = {image["id"]: i for i, image in enumerate(coco["images"])}
    listed = [coco["images"][i % count] | dict(id=i, file_name=f"{i}.jpg") for i in range(images)]
    objects = [
        one | dict(image_id=start + index[one["image_id"]])
        for start in range(0, images, count)
        for one in coco["annotations"]
    ]
    objects = [one | dict(id=i) for i, one in enumerate(objects[:boxes], 1)]
    (root / "images").mkdir(parents=True)
    for image in listed:
        (root / "images" / image["file_name"]).touch()
    for split in splits:
        (root / f"{split}.json").write_text(
            json.dumps(coco | dict(images=listed, annotations=objects))
        )
    return root


def checking(root: Path) -> dict:
    ours = [BIN / "mmdet-ext", "check", "--no-images", root]
    return compare_commands(
        [ours, [sys.executable, "-c", LOAD, "train.json"]], root, "cpu", rounds=3
    )


def loading(root: Path) -> dict:
    metainfo = dict(classes=read_source(root).classes)

    def ours() -> None:
        forget_sources()  # or every round but the first would read nothing
        FolderDataset(str(root), "train", check_images=False, metainfo=metainfo)

    def stock() -> None:
        CocoDataset("train.json", metainfo, str(root), dict(img="images"))

    with contextlib.redirect_stdout(io.StringIO()):
        return timed(side_by_side([ours, stock], "cpu", 1, 3), "s")


def predictions(root: Path, with_masks: bool) -> list[dict]:
    """100 detections for an image: its boxes, moved at random, a third with another class."""
    split = read_source(root).splits["val"]
    samples = []
    for img_id, image in enumerate(split.images):
        own = split.img_inds == img_id
        gt_bboxes = torch.tensor(split.bboxes[own]).float()
        gt_labels = torch.tensor(split.labels[own])
        num_dets = 100 if len(gt_bboxes) else 0
        gt_inds = torch.randint(max(len(gt_bboxes), 1), (num_dets,))
        bboxes = gt_bboxes[gt_inds] + 5 * torch.rand(num_dets, 4).cumsum(1)
        keeps_label = torch.rand(num_dets) < 2 / 3
        labels = torch.where(keeps_label, gt_labels[gt_inds], torch.randint_like(gt_inds, 80))
        found = dict(bboxes=bboxes, labels=labels, scores=torch.rand(num_dets))
        if with_masks:
            found["masks"] = torch.zeros(num_dets, image.height, image.width, dtype=torch.bool)
            for mask, (x1, y1, x2, y2) in zip(found["masks"], bboxes.int().tolist(), strict=True):
                mask[y1:y2, x1:x2] = True
        meta = dict(img_id=img_id, img_path=image.path, ori_shape=(image.height, image.width))
        samples.append(meta | dict(pred_instances=found))
    return samples


def evaluating(kind: str, root: Path) -> dict:
    samples = predictions(root, with_masks=kind == "segm")
    classes = read_source(root).classes
    forget_sources()  # reading the annotations is timed on both sides
    figures = []
    times = []
    for make in (
        lambda: FastCocoMetric(str(root), metric=kind),
        lambda: CocoMetric(str(root / "val.json"), metric=kind),
    ):

        def evaluate(make=make) -> None:
            metric = make()
            metric.dataset_meta = dict(classes=classes)
            for sample in samples:
                metric.process(None, [sample])
            figures.append(metric.evaluate(len(samples)))

        with contextlib.redirect_stdout(io.StringIO()):
            times.append(seconds(evaluate, "cpu"))
    if figures[0] != figures[1]:
        sys.exit(f"The figures differ: {figures}")
    return timed(times, "s")


def in_folder(measure: Callable[[Path], dict], coco: dict, images: int, *splits: str) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        return measure(write_folder(Path(folder), coco, images, BOXES, *splits))


def rows(data: Path, device: str) -> Rows:
    file = data / "coco/instances_val2017_subset.json"
    if not file.exists() or device != "cpu":
        print(f"data: skipped. It runs on the CPU, and needs {file}.")
        return
    coco = json.loads(file.read_text(encoding="utf-8"))
    few = coco | dict(images=coco["images"][:100])
    kept = {image["id"] for image in few["images"]}
    few["annotations"] = [one for one in coco["annotations"] if one["image_id"] in kept]
    yield (
        "check, 118,000 images and 860,000 boxes",
        partial(in_folder, checking, coco, IMAGES, "train"),
    )
    for name, measure, sample, images in [
        ("FolderDataset", loading, coco, 5000),
        ("FolderDataset", loading, few, 100),
        ("Box AP", partial(evaluating, "bbox"), coco, 5000),
        ("Box AP", partial(evaluating, "bbox"), few, 100),
        ("Mask AP", partial(evaluating, "segm"), few, 100),
    ]:
        measure = partial(in_folder, measure, sample, images, "train", "val")
        yield f"{name}, {images:,} images", measure


if __name__ == "__main__":
    run_table("data", rows)
