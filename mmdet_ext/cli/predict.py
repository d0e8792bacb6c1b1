"""`mmdet-ext predict`: pictures and COCO results for image files."""

import json
from collections.abc import Sequence
from pathlib import Path

import mmcv

from mmdet_ext.cli.console import console, new_folder, unused_path, with_progress
from mmdet_ext.data.records import DataError
from mmdet_ext.evaluation.results import coco_results
from mmdet_ext.predict import Detector, Prediction, image_files
from mmdet_ext.viz import detections, draw_detections


def save_picture(
    prediction: Prediction, classes: Sequence[str], file: Path, score: float = 0.3
) -> None:
    """Save the prediction's image with its detections of at least ``score``."""
    image = mmcv.imread(prediction.path)
    detections.save_picture(draw_detections(image, prediction.found, classes, score), file)


def predict(run: str, images: Sequence[str], score: float, batch_size: int, pictures: bool) -> None:
    files = image_files(images)
    if not files:
        raise DataError(f"There are no images in {', '.join(images)}.")
    detector = Detector(run)
    folder = new_folder("predictions", Path(run).resolve().name)
    results: list[dict] = []
    coco_images: list[dict] = []
    for prediction in with_progress(detector(files, batch_size), len(files), "Predicting"):
        if prediction.found is None:
            console.print(f"Error: {prediction.error}", style="red")
            continue
        image_id = len(coco_images) + 1
        coco_images.append(dict(id=image_id, file_name=prediction.path))
        results += coco_results(prediction.found, image_id)
        if pictures:
            file = unused_path(folder, Path(prediction.path).stem, ".jpg")
            save_picture(prediction, detector.classes, file, score)

    categories = [dict(id=label + 1, name=name) for label, name in enumerate(detector.classes)]
    (folder / "results.json").write_text(json.dumps(results))
    (folder / "ids.json").write_text(json.dumps(dict(images=coco_images, categories=categories)))
    console.print(f"{len(results):,} detections in {len(coco_images):,} images: {folder}")
    num_unread = len(files) - len(coco_images)
    if num_unread:
        raise DataError(f"{num_unread} of {len(files)} images could not be read.")
