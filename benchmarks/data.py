"""Checking and evaluating, beside pycocotools."""

import contextlib
import io
import json
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from mmdet.evaluation import CocoMetric

from benchmarks.measure import options, report
from mmdet_ext.data.metric import FastCocoMetric
from mmdet_ext.data.source import read_source
from mmdet_ext.timing import seconds, side_by_side

IMAGES, BOXES = 118_000, 860_000  # COCO train
PEAK = """import atexit
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
"""
CHECK = "from mmdet_ext_tools.launch import main; main()"
LOAD = "import sys, pycocotools.coco; pycocotools.coco.COCO(sys.argv[1])"


def write_folder(root: Path, coco: dict, images: int, boxes: int, *splits: str) -> Path:
    """The sample, repeated under new ids. Its image files are empty."""
    count, index = len(coco["images"]), {im["id"]: i for i, im in enumerate(coco["images"])}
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


def check_row(name: str, root: Path) -> dict:
    commands = [[CHECK, "check", "--no-images", root], [LOAD, root / "train.json"]]
    peaks: list[list[float]] = [[], []]

    def run(which: int) -> None:
        code, *arguments = commands[which]
        output = subprocess.check_output([sys.executable, "-c", PEAK + code, *arguments])
        peaks[which].append(int(output.split()[-1]) / 1000)

    ours, stock = side_by_side([lambda: run(0), lambda: run(1)], "cpu", rounds=3)
    times = {"Ours, s": ours, "Stock, s": stock, "Times faster": stock / ours}
    megabytes = zip(("Ours, MB", "Stock, MB"), map(statistics.median, peaks), strict=True)
    return {"Work": name, **times, **dict(megabytes)}


def predictions(root: Path, masks: bool) -> list[dict]:
    """100 detections for an image: its boxes, moved at random, a third with another class."""
    split, samples = read_source(root).splits["val"], []
    for id_, image in enumerate(split.images):
        own = split.image == id_
        boxes, labels = torch.tensor(split.boxes[own]).float(), torch.tensor(split.label[own])
        pick = torch.randint(max(len(boxes), 1), (100 * bool(len(boxes)),))
        boxes = boxes[pick] + 5 * torch.rand(len(pick), 4).cumsum(1)
        labels = torch.where(
            torch.rand(len(pick)) < 2 / 3, labels[pick], torch.randint_like(pick, 80)
        )
        found = dict(bboxes=boxes, labels=labels, scores=torch.rand(len(pick)))
        if masks:
            found["masks"] = torch.zeros(len(pick), image.height, image.width, dtype=torch.bool)
            for mask, (x1, y1, x2, y2) in zip(found["masks"], boxes.int().tolist(), strict=True):
                mask[y1:y2, x1:x2] = True
        place = dict(img_id=id_, img_path=image.path, ori_shape=(image.height, image.width))
        samples.append(place | dict(pred_instances=found))
    return samples


def evaluation_row(name: str, root: Path, kind: str) -> dict:
    samples, classes = predictions(root, kind == "segm"), read_source(root).classes
    figures, times = [], []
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
    ours, stock = times
    return {"Work": name, "Ours, s": ours, "Stock, s": stock, "Times faster": stock / ours}


if __name__ == "__main__":
    args = options(__doc__)
    file = args.data / "coco/instances_val2017_subset.json"
    if not file.exists() or args.device != "cpu":
        sys.exit(print(f"data: skipped. It runs on the CPU, and needs {file}."))
    coco, rows = json.loads(file.read_text(encoding="utf-8")), []
    torch.manual_seed(0)
    few = coco | dict(images=coco["images"][:100])
    kept = {image["id"] for image in few["images"]}
    few["annotations"] = [one for one in coco["annotations"] if one["image_id"] in kept]
    for name, sample, images, kind in [
        ("check, 118,000 images and 860,000 boxes", coco, IMAGES, None),
        ("Box AP, 5,000 images", coco, 5000, "bbox"),
        ("Box AP, 100 images", few, 100, "bbox"),
        ("Mask AP, 100 images", few, 100, "segm"),
    ]:
        if re.search(args.only, name):
            with tempfile.TemporaryDirectory() as folder:
                splits = ("train", "val") if kind else ("train",)
                root = write_folder(Path(folder), sample, images, BOXES, *splits)
                rows.append(evaluation_row(name, root, kind) if kind else check_row(name, root))
    report("data", rows, args)
