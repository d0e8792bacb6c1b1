"""`mmdet-ext evaluate` and `mmdet_ext.evaluate`."""

import json
from pathlib import Path

import pytest

import mmdet_ext
from mmdet_ext.apis.evaluate import ScoredSplit
from mmdet_ext.data.records import DataError
from mmdet_ext.data.shapes import write_shapes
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
