"""Prediction from an array, a video, a large image and a folder, with briefly trained models."""

import copy
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from functools import cache, partial
from pathlib import Path

import mmcv
import numpy as np
import torch
from mmengine import Config

from benchmarks.measure import BIN, LEAST_SECONDS, compare_commands
from benchmarks.mosaic import mosaic_of
from benchmarks.report import ROOT, Rows, run_table
from mmdet_ext.analysis.timing import side_by_side
from mmdet_ext.apis.predict import FolderPredictor, PredictOptions
from mmdet_ext.functional.tiles import tile_windows
from mmdet_ext.predict import Detector
from mmdet_ext.predict.files import find_files
from mmdet_ext.predict.quick_batch import quick_batch
from mmdet_ext.predict.video import VideoWriter
from mmdet_ext.viz import draw_detections

NUM_ARRAYS = 20
NUM_FRAMES = 100
NUM_FILES = 200
LARGE_SIZE = (4000, 3000)
DEFAULT_EPOCHS = 6
STOCK_EPOCHS = 2
STOCK_RECIPE = ROOT / "configs/atss/atss_r18_quick_bccd.py"
INFER = """import mmdet.apis
inferencer = mmdet.apis.DetInferencer("stock.py", "stock.pth", palette="random")
inferencer("photos", out_dir="drawn", no_save_pred=False, pred_score_thr=0.3)"""


def photo_files(data: Path, count: int) -> list[Path]:
    return sorted(data.glob("bccd/images/*.jpg"))[:count]


def photos(data: Path, count: int) -> list[np.ndarray]:
    return [mmcv.imread(file) for file in photo_files(data, count)]


def train(folder: Path, *arguments: object) -> Path:
    """Run `mmdet-ext train` in an empty folder, and give the run."""
    command = [BIN / "mmdet-ext", "train", *map(str, arguments)]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return next(folder.glob("runs/*"))


@cache
def default_detector(data: Path, device: str) -> Detector:
    """What `mmdet-ext train` makes of BCCD, on a short schedule."""
    with tempfile.TemporaryDirectory() as name:
        run = train(Path(name), data.resolve() / "bccd", "--epochs", DEFAULT_EPOCHS)
        return Detector(run, device=device)


def network_work(detector: Detector, images: list[np.ndarray], batch_size: int) -> Callable:
    """The backbone, the neck and the head's layers alone, on inputs that are ready."""
    model = detector.model
    whole_images = detector.whole_images
    transformed = [whole_images.transform(pixels) for pixels in images]
    preprocessor = model.data_preprocessor
    batch, _ = quick_batch(transformed, whole_images.pack, copy.deepcopy(preprocessor).cpu())
    batches = batch.to(preprocessor.device).split(batch_size)

    @torch.no_grad()
    def work() -> None:
        for one in batches:
            model.bbox_head(model.extract_feat(one))

    return work


def beside_network(work: Callable, network: Callable, device: str, calls: int) -> dict[str, float]:
    """The time of one of a work's ``calls``, and that of the network on the same pixels."""
    work()
    network()
    ours, network_alone = side_by_side([work, network], device, 3, LEAST_SECONDS)
    return {"Ours, ms": 1000 * ours / calls, "Network, ms": 1000 * network_alone / calls}


def with_share(row: dict[str, float]) -> dict[str, float]:
    return row | {"Round the network, %": 100 * (1 - row["Network, ms"] / row["Ours, ms"])}


def from_arrays(data: Path, device: str) -> dict:
    detector = default_detector(data, device)
    images = photos(data, NUM_ARRAYS)

    def work() -> None:
        for pixels in images:
            detector.predict(pixels)

    return with_share(beside_network(work, network_work(detector, images, 1), device, len(images)))


def drawing(data: Path, device: str) -> dict:
    detector = default_detector(data, device)
    images = photos(data, NUM_ARRAYS)
    samples = detector.predict(images)

    def work() -> None:
        for pixels, sample in zip(images, samples, strict=True):
            draw_detections(pixels, sample.pred_instances, detector.classes)

    return beside_network(work, network_work(detector, images, 1), device, len(images))


def video(data: Path, device: str) -> dict:
    detector = default_detector(data, device)
    frames = photos(data, NUM_FRAMES)
    options = PredictOptions()
    with tempfile.TemporaryDirectory() as name:
        file = Path(name, "cells.mp4")
        with closing(VideoWriter(file, fps=25)) as writer:
            for frame in frames:
                writer.write(frame)

        def work() -> None:
            folder = Path(tempfile.mkdtemp(dir=name))
            list(FolderPredictor(detector, find_files([file]), folder, options).steps())

        network = network_work(detector, frames, options.batch_size)
        return with_share(beside_network(work, network, device, len(frames)))


def large_image(data: Path, device: str) -> dict:
    detector = default_detector(data, device)
    width, height = LARGE_SIZE
    pixels = np.ascontiguousarray(mosaic_of(photos(data, 7 * 7), columns=7)[:height, :width])
    windows = tile_windows(LARGE_SIZE, detector.training_size.tile_size())
    crops = [pixels[y1:y2, x1:x2] for x1, y1, x2, y2 in windows.tolist()]
    network = network_work(detector, crops, PredictOptions().batch_size)
    return with_share(beside_network(partial(detector.predict, pixels), network, device, 1))


def write_stock_project(data: Path, folder: Path) -> Path:
    """Train a model that stock can build, write it for stock too, and give our run."""
    (folder / "data").symlink_to(data.resolve())
    config = Config.fromfile(STOCK_RECIPE)
    config.train_cfg.update(max_epochs=STOCK_EPOCHS, val_interval=STOCK_EPOCHS)
    del config.model.bbox_head.ignore_crowds
    del config.model.bbox_head.positive_for_every_box
    config.dump(folder / "ours.py")
    run = train(folder, "ours.py")

    detector = Detector(run, device="cpu")
    meta = dict(dataset_meta=dict(classes=detector.classes))
    torch.save(dict(state_dict=detector.model.state_dict(), meta=meta), folder / "stock.pth")
    config.pop("custom_imports")
    config.dump(folder / "stock.py")
    return run


def folder_of_files(data: Path, device: str) -> dict:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run = write_stock_project(data, folder)
        (folder / "photos").mkdir()
        for file in photo_files(data, NUM_FILES):
            shutil.copy(file, folder / "photos")
        ours = [BIN / "mmdet-ext", "predict", run, "photos", "--score", "0.3"]
        return compare_commands([ours, [sys.executable, "-c", INFER]], folder, device, rounds=1)


def rows(data: Path, device: str) -> Rows:
    yield "Detector.predict, from an array to boxes", partial(from_arrays, data, device)
    yield "Drawing an image's detections", partial(drawing, data, device)
    yield "A video's frame, drawn and written, with JSON", partial(video, data, device)
    yield "Detector.predict, 4,000 x 3,000 in tiles", partial(large_image, data, device)
    yield f"{NUM_FILES} files, with pictures and JSON", partial(folder_of_files, data, device)


if __name__ == "__main__":
    run_table("prediction", rows)
