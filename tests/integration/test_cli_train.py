"""`mmdet-ext init` and `train`."""

import shutil
from pathlib import Path

import pytest
from mmengine import Config

from tests import folders
from tests.commands import cli, fingerprint
from tests.runs import stored_config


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
