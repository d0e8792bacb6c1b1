"""From a folder of labeled images to one model file, and from that file alone to boxes.

    python examples/end_to_end.py DATA NEW_FOLDER [--minutes 10 | --epochs 20]

It trains on a copy of DATA and evaluates the run. Then it deletes the run and the copy, and uses
the model file on arrays, a video, a mosaic and in ONNX Runtime. For each it prints the F1 on the
same val images. The model, its evaluation and the pictures stay in NEW_FOLDER.
"""

import argparse
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import onnxruntime
import torch
from mmengine.structures import InstanceData
from torchvision.ops import box_iou

import mmdet_ext
from mmdet_ext.apis.export.run import export_run
from mmdet_ext.data.source import read_source
from mmdet_ext.predict.video import VideoWriter
from mmdet_ext.viz.detections import draw_detections, save_picture

GRID = 3  # the mosaic has this many images on each side


class Labeled(NamedTuple):
    pixels: np.ndarray  # BGR
    truth: InstanceData


def read_val_images(data: str) -> list[Labeled]:
    """Enough val images for the mosaic, spread over the split and padded to one size."""
    val = read_source(data).splits["val"]
    val = val.objects(~val.crowd)
    img_inds = np.linspace(0, len(val.images) - 1, GRID**2).round().astype(int)
    width, height = val.img_sizes()[img_inds].max(axis=0).astype(int)
    images = []
    for img_ind in img_inds:
        pixels = cv2.imread(val.images[img_ind].path)
        padding = ((0, height - pixels.shape[0]), (0, width - pixels.shape[1]), (0, 0))
        objects = val.objects(val.img_inds == img_ind)
        truth = InstanceData(
            bboxes=torch.tensor(objects.bboxes).float(), labels=torch.tensor(objects.labels)
        )
        images.append(Labeled(np.pad(pixels, padding), truth))
    return images


def as_mosaic(images: list[Labeled]) -> Labeled:
    height, width = images[0].pixels.shape[:2]
    pixels = np.zeros((GRID * height, GRID * width, 3), np.uint8)
    truths = []
    for ind, image in enumerate(images):
        left = ind % GRID * width
        top = ind // GRID * height
        pixels[top : top + height, left : left + width] = image.pixels
        bboxes = image.truth.bboxes + torch.tensor([left, top, left, top])
        truths.append(InstanceData(bboxes=bboxes, labels=image.truth.labels))
    return Labeled(pixels, InstanceData.cat(truths))


def f1(images: list[Labeled], detections: list[InstanceData]) -> float:
    """Each detection takes one object of its class with which it has an IoU of at least 0.5."""
    num_true = 0
    num_boxes = 0
    for image, found in zip(images, detections, strict=True):
        fits = box_iou(found.bboxes.cpu(), image.truth.bboxes) >= 0.5
        fits &= found.labels.cpu()[:, None] == image.truth.labels
        for row in fits:
            if row.any():
                fits[:, row.int().argmax()] = False
                num_true += 1
        num_boxes += len(found) + len(image.truth)
    return 2 * num_true / max(num_boxes, 1)


def train_and_evaluate(minutes: float | None, epochs: int | None) -> dict[str, float]:
    """Leave only ``model.safetensors`` and the evaluations."""
    result = mmdet_ext.train("data", minutes=minutes, epochs=epochs)
    figures = {"AP on val": result.evaluation.ap, "AP50 on val": result.evaluation.ap50}
    if "test" in read_source("data").splits:
        on_test = mmdet_ext.evaluate(result.run, split="test")
        figures |= {"AP on test": on_test.ap, "AP50 on test": on_test.ap50}
    shutil.copy(result.model_file, "model.safetensors")
    shutil.copytree(result.run / "evaluation", "evaluations/val")
    shutil.rmtree("runs")
    shutil.rmtree("data")
    for config in Path().glob("data_*.py"):
        config.unlink()
    return figures


def use_model_file(images: list[Labeled]) -> dict[str, float]:
    detector = mmdet_ext.Detector("model.safetensors")
    on_arrays = [detector.predict(image.pixels).pred_instances for image in images]

    writer = VideoWriter(Path("val.mp4"), fps=1)
    for image in images:
        writer.write(image.pixels)
    writer.close()
    on_video = [sample.pred_instances for _, sample in detector.predict_video("val.mp4")]

    mosaic = as_mosaic(images)
    on_mosaic = detector.predict(mosaic.pixels).pred_instances
    save_picture(draw_detections(mosaic.pixels, on_mosaic, detector.classes), Path("mosaic.jpg"))

    Path("model.onnx").write_bytes(export_run("model.safetensors").onnx_bytes)
    session = onnxruntime.InferenceSession("model.onnx")
    in_onnx = []
    for image in images:
        boxes, _, labels = session.run(None, {session.get_inputs()[0].name: image.pixels})
        in_onnx.append(InstanceData(bboxes=torch.tensor(boxes), labels=torch.tensor(labels)))
    return {
        "F1 on arrays": f1(images, on_arrays),
        "F1 on a video": f1(images, on_video),
        "F1 on a mosaic": f1([mosaic], [on_mosaic]),
        "F1 in ONNX Runtime": f1(images, in_onnx),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="a folder that `mmdet-ext check` reads")
    parser.add_argument("folder", type=Path, help="a new folder for the results")
    parser.add_argument("--minutes", type=float, help="train for this long")
    parser.add_argument("--epochs", type=int, help="or for this many epochs")
    args = parser.parse_args()

    args.folder.mkdir(parents=True)
    shutil.copytree(args.data, args.folder / "data")
    os.chdir(args.folder)
    images = read_val_images("data")
    figures = train_and_evaluate(args.minutes, args.epochs) | use_model_file(images)
    for name, figure in figures.items():
        print(f"{name}: {figure:.3f}")


if __name__ == "__main__":
    main()
