"""`mmdet-ext predict`, `explain`, `export`, `compare` and `doctor`."""

import json
import re
import shutil
from pathlib import Path

import pytest
from mmengine import Config
from pycocotools import mask as rle

from tests import folders
from tests.commands import cli
from tests.runs import FIXTURES


def test_predict_goes_on_past_an_unreadable_image(project):
    folders.put(project / "new/broken.jpg", "no image")
    folders.put_image(project / "new/wide.jpg", (300, 90))
    for folder in ("new", "new/again"):
        Path(folder).mkdir(exist_ok=True), shutil.copy("shapes/images/val_0001.png", folder)
    assert "broken.jpg" in cli("predict", FIXTURES / "centripetalnet", "new", code=1)
    folder = Path("predictions/centripetalnet")
    assert {p.name for p in folder.glob("*.jpg")} == {"val_0001.jpg", "val_0001_2.jpg", "wide.jpg"}
    results = json.loads((folder / "results.json").read_text())
    best = max(results, key=lambda result: result["score"])
    assert rle.toBbox(best["segmentation"]) == pytest.approx(best["bbox"], abs=8)
    images = json.loads((folder / "ids.json").read_text())["images"]
    assert images[best["image_id"] - 1]["file_name"].endswith("val_0001.png")


def test_explain_lists_the_boxes_without_a_positive(project):
    def add_a_speck(coco, split):
        coco["annotations"].append(coco["annotations"][0] | dict(id=9, bbox=[97, 49, 2, 2]))

    cli("init", folders.write_coco(project / "set", add_a_speck))
    assert "0 to 8" in cli("explain", "set_atss.py", "--pictures", 1)
    rows = Path("explained/set_atss/without_positives.csv").read_text("utf-8").splitlines()
    rules = {row.split(",")[0] for row in rows if row.endswith("cat,97.0,49.0,99.0,51.0")}
    assert "ATSS" in rules and "This config" not in rules
    assert len(list(Path("explained/set_atss").glob("*.png"))) == 2


def test_explain_draws_a_corner_run(project):
    cli("explain", FIXTURES / "centripetalnet", "--pictures", 1)
    assert len(list(Path("explained").glob("*/*.png"))) == 3


def test_export(project):
    shutil.copytree(FIXTURES / "centripetalnet", "run")
    output = cli("export", "run")
    assert "On 7 images, 0 of" in output and "not the mask head" in output
    assert Path("run/model.onnx").stat().st_size > 10_000


def test_compare(project):
    config = Config.fromfile(FIXTURES / "atss/config.py")
    assert "ignore_crowds" in cli("compare", config.filename, code=1)
    del config.model.bbox_head.ignore_crowds, config.model.bbox_head.positive_for_every_box
    config.dump("plain.py")
    output = cli("compare", "plain.py", FIXTURES / "atss/epoch_8.pth")
    assert re.search(r"\b0 of [1-9]\d* detections differ", output)
    ours, stock = map(float, re.search(r"loss_cls +(\S+) +(\S+)", output).groups())
    assert ours == pytest.approx(stock, rel=0.05)  # whole-pixel boxes tie


def test_doctor(monkeypatch):
    assert "mmcv's ops run" in cli("doctor")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: name != "globox")
    assert "pip install globox" in cli("doctor", code=1)
