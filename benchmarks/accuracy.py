"""The AP and the time of `mmdet-ext train` on the sample data, from start to exit."""

import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from mmengine import Config

from benchmarks.measure import BIN
from benchmarks.report import ROOT, Rows, run_table
from mmdet_ext.apis.evaluate import ScoredSplit
from mmdet_ext.data.records import Split
from mmdet_ext.data.source import read_source
from mmdet_ext.engine.run_files import run_history
from mmdet_ext.predict import Detector

# The data set and the options of each row.
COMMANDS = (
    "bccd",
    "signs",
    "aquarium",
    "nuclei --masks",
    "bccd --model centripetalnet",
    "signs --model centripetalnet",
    "bccd --model fcos",
    "bccd --model retinanet",
    "aquarium --minutes 60",
    "bccd --seed 1",
    "signs --seed 1",
    "aquarium --seed 1",
)
# The recipe of the shipped small configs, which is the baseline: each set's input and epochs.
RESNET18_RUNS = {"bccd": ((320, 240), 8), "signs": ((320, 320), 3), "aquarium": ((339, 254), 4)}
NUM_PREDICTIONS = 20
NOISE = 6  # the deviation, of 255


def train(arguments: Sequence[str | Path], folder: Path, data: Path, device: str) -> dict:
    """Run the command in a folder, and read its figures from the run that it leaves."""
    command = [BIN / "mmdet-ext", "train", *arguments]
    env = dict(os.environ, CUDA_VISIBLE_DEVICES="") if device == "cpu" else None
    start = time.perf_counter()
    cpu_start = _child_cpu_seconds()
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    print(done.stdout[done.stdout.index("Training in") :].split("\n\n")[0])  # AP against epochs
    times = {
        "Minutes": (time.perf_counter() - start) / 60,
        "Core minutes": (_child_cpu_seconds() - cpu_start) / 60,
    }
    (run,) = folder.glob("runs/*")
    history = run_history(run)
    best = history.best()
    aps = {"AP": 100 * best[history.main_metric], "AP50": 100 * best[f"{history.main_metric}_50"]}
    detector = Detector(run, device=device)
    val = read_source(str(data)).splits["val"]
    aps["AP in noise"] = 100 * _ap_in_noise(detector, val)
    return aps | times | {"ms an image": _prediction_ms(detector, val)}


def default_recipe(command: str, data: Path, device: str) -> dict:
    name, *options = command.split()
    with tempfile.TemporaryDirectory() as folder:
        return train([data / name, *options], Path(folder), data / name, device)


def doubled_images(name: str, data: Path, device: str) -> dict:
    """The default recipe, on a copy of a YOLO folder whose images have twice the size."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, name)
        for file in (data / name).rglob("*.*"):
            target = copy / file.relative_to(data / name)
            target.parent.mkdir(parents=True, exist_ok=True)
            if file.suffix == ".jpg":
                cv2.imwrite(str(target), cv2.resize(cv2.imread(str(file)), None, fx=2, fy=2))
            else:
                shutil.copyfile(file, target)
        return train([copy], Path(folder), copy, device)


def resnet18_recipe(name: str, data: Path, device: str) -> dict:
    """``atss_r18_fpn_bccd.py``, on another data set."""
    scale, epochs = RESNET18_RUNS[name]
    source = str(data / name)
    classes = read_source(source).classes
    config = Config.fromfile(ROOT / "configs/atss/atss_r18_fpn_bccd.py")
    config.model.bbox_head.num_classes = len(classes)
    config.train_cfg.update(max_epochs=epochs, val_interval=epochs)
    for loader in (config.train_dataloader, config.val_dataloader, config.test_dataloader):
        loader.dataset.update(source=source, metainfo=dict(classes=classes))
        next(step for step in loader.dataset.pipeline if step.type == "Resize").scale = scale
    config.val_evaluator.source = source
    with tempfile.TemporaryDirectory() as folder:
        config.dump(f"{folder}/resnet18.py")
        return train(["resnet18.py"], Path(folder), data / name, device)


def _child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _ap_in_noise(detector: Detector, val: Split) -> float:
    """The AP on copies of the images with Gaussian noise; that of the masks, if there are any."""
    generator = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        copies = []
        for index, image in enumerate(val.images):
            pixels = generator.normal(cv2.imread(image.path), NOISE)
            copies.append(image._replace(path=f"{folder}/{index}.png"))
            cv2.imwrite(copies[-1].path, pixels.round().clip(0, 255).astype(np.uint8))
        evaluation = ScoredSplit(detector, replace(val, images=copies)).evaluation
    return evaluation.ap if evaluation.mask_ap is None else evaluation.mask_ap


def _prediction_ms(detector: Detector, val: Split) -> float:
    """The median time from an image's file to its detections."""
    seconds = []
    for image in val.images[:NUM_PREDICTIONS]:
        start = time.perf_counter()
        next(detector(image.path))
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds)


def rows(data: Path, device: str) -> Rows:
    data = data.resolve()
    for name in RESNET18_RUNS:
        yield f"{name}, ResNet-18 recipe", partial(resnet18_recipe, name, data, device)
    for command in COMMANDS:
        yield command, partial(default_recipe, command, data, device)
    yield "aquarium, images at twice the size", partial(doubled_images, "aquarium", data, device)


if __name__ == "__main__":
    run_table("accuracy", rows)
