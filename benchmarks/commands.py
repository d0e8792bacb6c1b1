"""Whole commands on small mmdet projects, with and without the plugin's line."""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
from mmdet.registry import MODELS
from mmengine import Config

from benchmarks.corner import make_busy
from benchmarks.measure import BIN, compare_commands
from benchmarks.report import ROOT, Rows, run_table
from benchmarks.scenes import random_scene
from mmdet_ext.data.shapes import CLASSES, SIDE, write_shapes

PROJECTS = {
    "ATSS": ROOT / "benchmarks/atss_project.py",
    "CentripetalNet": ROOT / "examples/my_project/stock.py",
}
ROUNDS = 3  # so that the median passes over one slow run
IMAGES = 20  # in train, in val, and to predict on
OURS, STOCK, WEIGHTS = "run/ours.py", "stock.py", "run/weights.pth"
REGISTER = "import mmdet.utils; mmdet.utils.register_all_modules()"
INFER = """import sys, mmdet.apis
config, weights, out_dir = sys.argv[1:]
mmdet.apis.DetInferencer(config, weights)("photos", out_dir=out_dir, no_save_pred=not out_dir)"""


def infer(config: str, out_dir: str = "") -> list:
    return [sys.executable, "-c", INFER, config, WEIGHTS, out_dir]


def mim(command: str, config: str) -> list:
    weights = ["--checkpoint", WEIGHTS] if command == "test" else []
    return [BIN / "mim", command, "mmdet", config, *weights]


COMMANDS = {
    "mim train": [mim("train", OURS), mim("train", STOCK)],
    "mim test": [mim("test", OURS), mim("test", STOCK)],
    "DetInferencer": [infer(OURS), infer(STOCK)],
    "mmdet-ext train": [[BIN / "mmdet-ext", "train", OURS], mim("train", STOCK)],
    "mmdet-ext predict": [[BIN / "mmdet-ext", "predict", "run", "photos"], infer(STOCK, "drawn")],
}


def write_project(folder: Path, recipe: Path) -> None:
    """The data, both configs, and untrained weights in a file that stock can load too."""
    write_shapes(folder / "shapes", IMAGES, IMAGES)
    for name in ("photos", "run"):
        (folder / name).mkdir()
    for image in folder.glob("shapes/images/val_*"):
        (folder / "photos" / image.name).write_bytes(image.read_bytes())
    config = Config.fromfile(recipe)
    config.merge_from_dict({f"{n}_dataloader.dataset.indices": None for n in ("val", "test")})
    config.dump(folder / STOCK)
    config.custom_imports = dict(imports=["mmdet_ext"])
    config.dump(folder / OURS)
    model = MODELS.build(config.model)
    model.init_weights()
    if "Centripetal" in config.model.bbox_head.type:
        make_busy(model.bbox_head)
    meta = dict(dataset_meta=dict(classes=CLASSES))
    torch.save(dict(state_dict=model.state_dict(), meta=meta), folder / WEIGHTS)


def crowd(file: Path, count: int) -> None:
    """Give each image that many made-up boxes."""
    coco, objects = json.loads(file.read_text()), []
    for image in coco["images"]:
        scene = random_scene((512, 512), count, image["id"], len(CLASSES)).resized((SIDE, SIDE))
        for (x1, y1, x2, y2), label in zip(
            scene.boxes.tolist(), scene.labels.tolist(), strict=True
        ):
            ids = dict(id=len(objects) + 1, image_id=image["id"], category_id=label + 1)
            width, height = x2 - x1, y2 - y1
            objects.append(dict(ids, bbox=[x1, y1, width, height], area=width * height, iscrowd=0))
    file.write_text(json.dumps(coco | dict(annotations=objects)))


def in_project(
    project: Path, command: str, device: str, boxes: int = 0, rounds: int = ROUNDS
) -> dict:
    with tempfile.TemporaryDirectory() as name:
        write_project(folder := Path(name), project)
        if boxes:
            crowd(folder / "shapes/annotations/train.json", boxes)
        return compare_commands(COMMANDS[command], folder, device, rounds)


def rows(data: Path, device: str) -> Rows:
    imports = [[sys.executable, "-c", code] for code in (f"{REGISTER}; import mmdet_ext", REGISTER)]
    yield "Importing mmdet", partial(compare_commands, imports, ROOT, device, ROUNDS)
    helps = [[BIN / program, "--help"] for program in ("mmdet-ext", "mim")]
    yield "mmdet-ext --help", partial(compare_commands, helps, ROOT, device, ROUNDS)
    for name, project in PROJECTS.items():
        for command in COMMANDS:
            yield f"{name}: {command}", partial(in_project, project, command, device)
    crowded = partial(in_project, PROJECTS["ATSS"], "mim train", device, boxes=2000)
    yield "ATSS: mim train, 2,000 boxes", crowded


if __name__ == "__main__":
    run_table("commands", rows)
