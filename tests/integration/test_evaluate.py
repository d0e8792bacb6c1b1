"""`mmdet-ext evaluate` and `mmdet_ext.evaluate`."""

import json
import os
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import mmdet_ext
from mmdet_ext.apis.evaluate import ScoredSplit, save_samples
from mmdet_ext.data.records import DataError
from mmdet_ext.data.shapes import write_shapes
from mmdet_ext.data.source import read_source
from mmdet_ext.evaluation.matching import match_image
from mmdet_ext.evaluation.report import summarize
from tests.commands import cli, fingerprint
from tests.runs import FIXTURES, short_run, stored_config


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr(ScoredSplit, "save", lambda self, folder: None)


def edit_coco(file, change):
    coco = json.loads(Path(file).read_text())
    change(coco)
    Path(file).write_text(json.dumps(coco))


def test_the_command_gives_the_metrics_ap_and_writes_only_its_own_folder(project):
    write_shapes(project / "shapes", train=2, val=3)
    unfindable = dict(bbox=[0, 0, 3, 3], segmentation=[[0, 0, 3, 0, 3, 3]], area=4)
    edit_coco("shapes/annotations/val.json", lambda coco: coco["annotations"][0].update(unfindable))
    run = FIXTURES / "centripetalnet"
    before = fingerprint(run), fingerprint("shapes")
    output = cli("evaluate", run)
    assert (fingerprint(run), fingerprint("shapes")) == before

    folder = Path("evaluations/centripetalnet_val")
    written = json.loads((folder / "evaluation.json").read_text())
    metrics = short_run("centripetalnet", "work", trained=True).test()
    assert round(written["ap50"], 3) == metrics["coco/bbox_mAP_50"] > 0
    assert round(written["mask_ap"], 3) == metrics["coco/segm_mAP"] > 0
    assert round(written["classes"][0]["ap"], 3) == metrics["coco/bbox_AP_ellipse"]
    assert f"{written['ap']:.3f}" in output and f"is {written['best']['score']:g}," in output
    assert (folder / "pr_curves.png").exists() and (folder / "confusion.png").exists()
    assert len(list(folder.glob("worst/*.jpg"))) == len(written["worst_images"]) > 0
    threshold = mmdet_ext.Detector(folder / "model.safetensors").trained.score_threshold
    assert threshold == written["best"]["score"]


def test_a_split_is_the_one_that_is_named(project, no_pictures):
    with pytest.raises(DataError, match="but no 'test'"):
        mmdet_ext.evaluate(FIXTURES / "atss", split="test")
    Path("shapes/annotations/test.json").write_text(Path("shapes/annotations/val.json").read_text())
    edit_coco("shapes/annotations/test.json", lambda coco: keep_images(coco, 2))
    counts = {
        split: mmdet_ext.evaluate(FIXTURES / "atss", split=split).num_images
        for split in ("train", "val", "test")
    }
    assert counts == dict(train=8, val=7, test=2)


def keep_images(coco, count):
    coco["images"] = coco["images"][:count]
    coco["annotations"] = [one for one in coco["annotations"] if one["image_id"] <= count]


def test_the_classes_of_other_data_are_matched_by_name(project, no_pictures):
    expected = mmdet_ext.evaluate(FIXTURES / "atss")
    Path("shapes").rename("other")
    with pytest.raises(DataError, match="no longer at shapes"):
        mmdet_ext.evaluate(FIXTURES / "atss")

    def rename_and_reverse(coco):
        coco["categories"][0]["name"] = "oval"
        coco["categories"].reverse()

    for file in Path("other/annotations").iterdir():
        edit_coco(file, rename_and_reverse)
    evaluation = mmdet_ext.evaluate(FIXTURES / "atss", "other")
    assert [one.ap for one in evaluation.classes] == [None, *(c.ap for c in expected.classes[1:])]
    assert "['oval']" in evaluation.notes[0]


def test_a_work_folder_on_mmdets_own_data_set_is_evaluated(project, no_pictures):
    config = stored_config("atss", "work")
    dataset = config.val_dataloader.dataset
    config.val_dataloader.dataset = config.test_dataloader.dataset = dict(
        type="CocoDataset",
        ann_file="shapes/annotations/val.json",
        data_prefix=dict(img="shapes/images"),
        metainfo=dataset.metainfo,
        pipeline=dataset.pipeline,
    )
    Path("work").mkdir()
    config.dump("work/mine.py")
    Path("work/epoch_8.pth").symlink_to(FIXTURES / "atss/epoch_8.pth")
    assert mmdet_ext.evaluate("work").ap == mmdet_ext.evaluate(FIXTURES / "atss").ap > 0
    with pytest.raises(DataError, match="no split 'test'"):
        mmdet_ext.evaluate("work", split="test")


def write_yolo(settings, **names_by_split):
    """A folder ``yolo`` of images with one label each, but for those whose name ends with "_"."""
    images = iter(sorted(Path("shapes/images").iterdir()))
    for split, names in names_by_split.items():
        for kind in ("images", "labels"):
            Path("yolo", kind, split).mkdir(parents=True)
        for name in names:
            shutil.copy(next(images), f"yolo/images/{split}/{name}.png")
            if not name.endswith("_"):
                Path(f"yolo/labels/{split}/{name}.txt").write_text("0 0.5 0.5 0.1 0.1\n")
    Path("yolo/data.yaml").write_text(f"names: [ellipse]\n{settings}")


@pytest.mark.parametrize("test_folder", ["val", "test"])
def test_all_is_each_image_once_without_an_unlabeled_test_split(project, no_pictures, test_folder):
    settings = f"train: images/train\nval: images/val\ntest: images/{test_folder}\n"
    write_yolo(settings, train=["a", "b_"], val=["c", "d"], test=["e_"])
    evaluation = mmdet_ext.evaluate(FIXTURES / "atss", "yolo", "all")
    assert (evaluation.num_images, evaluation.num_objects) == (4, 3)


def test_data_that_is_too_little_to_train_on_is_evaluated(project, no_pictures):
    write_yolo("", train=["a"])
    assert mmdet_ext.evaluate(FIXTURES / "atss", "yolo", "all").num_objects == 1
    with pytest.raises(DataError, match="--split all"):
        mmdet_ext.evaluate(FIXTURES / "atss", "yolo", "test")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has such names")
def test_a_worst_image_whose_name_is_not_utf_8_is_written(project):
    write_yolo("", train=["a"], val=[os.fsdecode(b"caf\xe9")])
    folder = Path(mmdet_ext.evaluate(FIXTURES / "atss", "yolo").folder)
    (worst,) = json.loads((folder / "evaluation.json").read_bytes())["worst_images"]
    assert Path(worst["path"]).is_file()


def test_a_dark_16_bit_image_that_training_takes_is_evaluated_and_drawn(project, no_pictures):
    for file in Path("shapes/images").iterdir():
        gain = 50 if file.stem == "val_0002" else 257
        cv2.imwrite(str(file), cv2.imread(str(file)).astype(np.uint16) * gain)
    metrics = short_run("atss", "work", trained=True).test()
    assert round(mmdet_ext.evaluate(FIXTURES / "atss").ap, 3) == metrics["coco/bbox_mAP"]
    val = read_source("shapes").splits["val"]
    save_samples(mmdet_ext.Detector(FIXTURES / "atss"), val, 0.3, Path("samples"))
    assert Path("samples/val_0002.jpg").exists()


def test_masks_from_tiles_score_as_whole_masks_do(project):
    detector = mmdet_ext.Detector(FIXTURES / "centripetalnet")
    val = read_source("shapes").splits["val"]
    scored = ScoredSplit(detector, val, tile=112)
    matches = [
        match_image(ind, truth, detector.predict(truth.image.path, 0, 112).pred_instances, "segm")
        for ind, truth in enumerate(scored.truths)
    ]
    expected = summarize(scored.truths, scored.matches, matches, detector.classes, 0.3)
    assert scored.evaluation.mask_ap == expected.mask_ap > 0
