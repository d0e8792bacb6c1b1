"""`mmdet-ext predict`, `explain`, `export`, `compare` and `doctor`."""

import json
import re
import shutil
from pathlib import Path

import pytest
from mmengine import Config
from pycocotools import mask as rle

from mmdet_ext.apis.export.run import ExportCheck
from mmdet_ext.models import ATSSHead
from tests import folders
from tests.commands import cli
from tests.runs import FIXTURES


def test_predict_goes_on_past_an_unreadable_image(project):
    folders.put(project / "new/broken.jpg", "no image")
    folders.put_image(project / "new/wide.jpg", (300, 90))
    for folder in ("new", "new/again"):
        Path(folder).mkdir(exist_ok=True)
        shutil.copy("shapes/images/val_0001.png", folder)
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


def test_export_writes_a_file_that_agrees_with_torch(project):
    shutil.copytree(FIXTURES / "centripetalnet", "run")
    output = cli("export", "run")
    assert re.search(r"On 7 images, 0 of [1-9]\d* detections differ", output)
    assert "not the mask head" in output
    assert Path("run/model.onnx").stat().st_size > 10_000


def test_export_says_so_if_there_was_nothing_to_compare(project):
    shutil.copytree(FIXTURES / "atss", "run")
    config = Config.fromfile("run/config.py")
    config.model.test_cfg.score_thr = 0.999
    config.dump("run/config.py")
    output = cli("export", "run", "shapes/images/val_0001.png")
    assert "nothing was compared" in output and "0 of 0" not in output


@pytest.mark.parametrize(
    ("num_detections", "num_differing", "passes"),
    [(1, 1, False), (10, 1, True), (10, 2, False), (1000, 20, True), (1000, 21, False)],
)
def test_export_tolerates_few_differences(num_detections, num_differing, passes):
    assert ExportCheck(1, num_detections, num_differing, 0.1, 0.1).passes() == passes


@pytest.fixture
def stock_atss(project):
    """A config that stock can build, on boxes whose centers lie between no two priors.

    Where priors are equally near, stock's choice is arbitrary, and the losses would differ.
    """
    file = Path("shapes/annotations/train.json")
    coco = json.loads(file.read_text())
    for annotation in coco["annotations"]:
        x, y, width, height = annotation["bbox"]
        annotation["bbox"] = [x + 0.13, y + 0.37, width - 0.5, height - 0.9]
    file.write_text(json.dumps(coco))
    config = Config.fromfile(FIXTURES / "atss/config.py")
    del config.model.bbox_head.ignore_crowds
    del config.model.bbox_head.positive_for_every_box
    config.dump("plain.py")
    return "plain.py"


def test_compare_finds_equal_losses_and_detections(stock_atss):
    output = cli("compare", stock_atss, FIXTURES / "atss/epoch_8.pth", "--batches", 1)
    assert re.search(r"^0 of [1-9]\d* detections differ", output, re.MULTILINE)
    for name in ("loss_cls", "loss_bbox", "loss_centerness"):
        ours, stock = map(float, re.search(rf"{name} +(\S+) +(\S+)", output).groups())
        assert ours == pytest.approx(stock, rel=1e-4)


@pytest.mark.slow
def test_compare_notices_wrong_boxes_even_with_untrained_weights(stock_atss, monkeypatch):
    def shifted(head, *args, **kwargs):
        results = predict(head, *args, **kwargs)
        for result in results:
            result.bboxes += 1
        return results

    output = cli("compare", stock_atss, "--batches", 1)
    assert re.search(r"set to 0. Then 0 of [1-9]\d* detections differ", output)
    predict = ATSSHead.predict
    monkeypatch.setattr(ATSSHead, "predict", shifted)
    output = cli("compare", stock_atss, "--batches", 1)
    assert re.search(r"Then [1-9]\d* of", output)


def test_compare_names_the_argument_that_stock_lacks(project):
    assert "ignore_crowds" in cli("compare", FIXTURES / "atss/config.py", code=1)


def test_doctor_tries_the_ops_and_names_what_is_missing(monkeypatch):
    assert "mmcv's ops run" in cli("doctor")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: name != "mim")
    assert "pip install openmim" in cli("doctor", code=1)
