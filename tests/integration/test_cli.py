"""The `mmdet-ext` command."""

import hashlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from mmengine import Config
from pycocotools import mask as rle

from mmdet_ext.cli.main import main
from tests import folders
from tests.runs import FIXTURES, stored_config
from tests.support import STOCK_CONFIGS


def cli(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def fingerprint(folder):
    files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return [(path, hashlib.sha256(path.read_bytes()).digest()) for path in files]


def test_check_reports_without_importing_torch(tmp_path):
    script = (
        "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules))\n"
        "from mmdet_ext_tools.launch import main; main()"
    )
    command = [sys.executable, "-c", script, "check", folders.write_voc(tmp_path)]
    output = subprocess.check_output(command, text=True)
    assert "Pascal VOC" in output and "naïve dog" in output and output.endswith("False\n")


def test_check_fails_where_training_would_be_wrong(project):
    cli("check", "shapes")
    Path("shapes/images/val_0002.png").write_bytes(b"")
    assert "val_0002.png" in cli("check", "shapes", code=1)
    cli("train", "shapes", code=1)
    assert [path.name for path in project.iterdir()] == ["shapes"]


@pytest.mark.parametrize(
    ("classes", "heads", "finding"),
    [
        (["cat", "naïve dog"], 2, "fit for training"),
        (["cat", "dog"], 2, "['cat', 'dog'], but the data's are ['cat', 'naïve dog']"),
        (["naïve dog", "cat"], 2, "['naïve dog', 'cat'], but the data's are"),
        (["cat", "naïve dog"], 80, "num_classes is 80"),
    ],
)
def test_d1_check_on_a_stock_config(tmp_path, classes, heads, finding):
    config = Config.fromfile(STOCK_CONFIGS / "atss/atss_r50_fpn_1x_coco.py")
    config.model.bbox_head.num_classes = heads
    for split in ("train", "val"):
        dataset = config[f"{split}_dataloader"].dataset
        dataset.update(data_root=str(folders.write_coco(tmp_path)), metainfo=dict(classes=classes))
        dataset.update(ann_file=f"annotations/{split}.json", data_prefix=dict(img="images/"))
    config.dump(tmp_path / "mine.py")
    assert finding in cli("check", tmp_path / "mine.py", code=int("fit" not in finding))


@pytest.mark.parametrize("name", ['it\'s "x"', "a\\b [red]c $d$ %s {e}", "é #'''"])
def test_d10_init_keeps_names_as_text_and_works_from_any_folder(project, monkeypatch, name):
    folders.write_coco(project / name, lambda coco, split: coco["categories"][0].update(name=name))
    cli("init", name, "--model", "fcos"), cli("init", name, "--model", "fcos")
    second = next(project.glob("*_fcos_2.py"))
    monkeypatch.chdir(project / "shapes")
    Config.fromfile(second).dump("dumped.py")
    dataset = Config.fromfile("dumped.py").train_dataloader.dataset
    assert (dataset.source, dataset.metainfo.classes[0]) == (str(project / name), name)
    assert "fit for training" in cli("check", second)


def test_c4_init_takes_limits_from_the_data(project, data):
    folders.with_stand_in_images(data / "dense/nuclei.json", project / "many")
    cli("init", "many", "--model", "centripetalnet")
    limits = Config.fromfile("many_centripetalnet.py").model.test_cfg
    assert min(limits.corner_topk, limits.max_per_img, limits.max_pairs / 4) > 375


def test_train_leaves_its_report_resumes_and_overwrites_nothing(project):
    before = fingerprint("shapes")
    output = cli("train", "shapes", "--masks", "--epochs", 2)
    run = Path("runs/shapes_centripetalnet_mask")
    assert f"mmdet-ext predict {run} " in output and "Mask AP" in output and "triangle" in output
    for pattern in ("best_*.pth", "curves.png", "ap_by_class.png", "samples/val_0001.jpg"):
        assert len(list(run.glob(pattern))) == 1

    def kept():  # mmengine goes on writing to the first log that a process opens
        return [entry for entry in fingerprint(run) if entry[0].suffix != ".log"]

    first, copy = kept(), Path(shutil.copytree(run, "copy"))
    (copy / "epoch_2.pth").unlink()
    (copy / "last_checkpoint").write_text(str(project / run / "epoch_1.pth"))
    output = cli("train", "--resume", copy)
    assert "Epoch 2/2" in output and "Epoch 1/2:" not in output
    assert f"{run}_2" in cli("train", "shapes_centripetalnet_mask.py")
    assert (kept(), fingerprint("shapes")) == (first, before)


def test_train_says_nothing_of_classes_whose_ap_was_not_measured(project):
    changes = dict(train_cfg=dict(max_epochs=1), val_evaluator=dict(classwise=False))
    stored_config("atss", "run", **changes).dump("mine.py")
    output = cli("train", "mine.py")
    assert "Box AP" in output and "runs/mine/curves.png and samples/" in output
    assert "not in val" not in output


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
