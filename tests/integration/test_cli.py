"""`mmdet-ext explain`, `compare` and `doctor`."""

import json
import re
from pathlib import Path

import pytest
from mmengine import Config

from mmdet_ext.analysis import compare
from mmdet_ext.apis.configs import load_config
from mmdet_ext.models import ATSSHead
from tests import folders
from tests.commands import cli
from tests.runs import FIXTURES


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
def test_compare_shows_how_far_rounding_alone_moves_a_loss(stock_atss, monkeypatch):
    def by_rounding():
        comparison = compare.compare_with_stock(load_config(stock_atss), checkpoint, 1)
        return comparison.losses["loss"].by_rounding

    checkpoint = str(FIXTURES / "atss/epoch_8.pth")
    assert by_rounding() < 1e-5
    monkeypatch.setattr(compare, "ROUNDING_NOISE", 0.3)
    assert by_rounding() > 1e-4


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
