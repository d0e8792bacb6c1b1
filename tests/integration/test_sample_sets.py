"""The data of the shipped configs: reading it as it is cloned, and saying how to get it."""

import json
import re
from pathlib import Path

import pytest
from mmdet.registry import DATASETS
from mmengine import Config
from mmengine.registry import RUNNERS

from mmdet_ext.data.nuclei import convert_bowl
from mmdet_ext.data.records import DataError
from mmdet_ext.data.sample_sets import COMMANDS
from mmdet_ext.data.source import read_source
from tests.commands import cli
from tests.layouts import IMAGE, coco_text, lay_out, picture
from tests.sample_sets import BCCD_CLASSES, BCCD_SPLITS, clone_bccd, clone_bowl
from tests.support import ROOT

BCCD_CONFIG = ROOT / "configs/atss/atss_r18_fpn_bccd.py"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def objects_of(config_file, split):
    """By the stem of each image, the labels and boxes that the config's data set gives."""
    dataset = DATASETS.build(Config.fromfile(config_file)[f"{split}_dataloader"].dataset)
    records = map(dataset.get_data_info, range(len(dataset)))
    return {
        Path(record["img_path"]).stem: [
            (instance["bbox_label"], tuple(instance["bbox"])) for instance in record["instances"]
        ]
        for record in records
    }


@pytest.mark.parametrize("split", ["train", "val"])
def test_a_clone_of_bccd_gives_its_splits_with_the_configs_labels(split):
    objects = clone_bccd("data/bccd")
    assert read_source("data/bccd").classes == sorted(BCCD_CLASSES) != list(BCCD_CLASSES)
    stems = [f"BloodImage_{number:05d}" for number in BCCD_SPLITS[split]]
    assert objects_of(BCCD_CONFIG, split) == {
        stem: [(BCCD_CLASSES.index(name), bbox) for name, bbox in objects[stem]] for stem in stems
    }


def test_bccd_in_cocos_form_works_too():
    def as_platelets(file):
        file["categories"] = [dict(id=id_, name=name) for id_, name in enumerate(BCCD_CLASSES, 1)]
        file["annotations"][0]["category_id"] = 3

    for split in ("train", "val"):
        labels = coco_text([f"{split}.jpg"], bbox=(1, 2, 13, 14), change=as_platelets)
        files = {f"images/{split}.jpg": IMAGE, f"annotations/{split}.json": labels}
        lay_out(Path("data/bccd"), files)
    assert objects_of(BCCD_CONFIG, "val") == dict(val=[(2, (1, 2, 13, 14))])


@pytest.mark.parametrize(
    ("config", "base", "folder"),
    [
        ("atss_r18_fpn_bccd.py", "bccd.py", "data/bccd"),
        ("atss_r18_fpn_nuclei.py", "nuclei.py", "data/nuclei"),
        ("atss_demo.py", "shapes.py", "work_dirs/demo/data"),
    ],
)
def test_missing_data_is_named_first_with_the_way_to_get_it(config, base, folder):
    config_file = ROOT / "configs/atss" / config
    commands = COMMANDS[folder]
    first, *rest = cli("train", config_file, code=1).splitlines()
    assert f"{Path(folder).absolute()} does not exist" in first
    assert [line.strip() for line in rest] == commands
    assert not Path("runs").exists()
    with pytest.raises(DataError, match=re.escape(commands[0])):  # as under mim
        RUNNERS.build(Config(dict(Config.fromfile(config_file), work_dir="run")))
    assert not Path("run").exists()  # so nothing was logged before
    comments = (ROOT / "configs/_base_/datasets" / base).read_text("utf-8").splitlines()
    assert [line.lstrip("# ") for line in comments[1 : 1 + len(commands)]] == commands


def test_a_users_own_missing_data_gets_no_such_advice():
    with pytest.raises(DataError, match=r"mine/data/bccd does not exist\.$"):
        read_source("mine/data/bccd")


def test_the_bowls_small_images_become_the_nuclei_and_every_fifth_is_val():
    objects = clone_bowl("bowl")
    cases = sorted(objects)
    large = cases.pop(1)
    lay_out(Path("bowl/stage1_train", large), {f"images/{large}.png": picture("a.png", (361, 9))})
    convert_bowl(Path("bowl"), Path("data/nuclei"))

    config_file = ROOT / "configs/centripetalnet/centripetalnet_r18_mask_nuclei.py"
    assert "fit for training" in cli("check", config_file)
    val_cases = [cases[0], cases[5]]
    assert list(objects_of(config_file, "val")) == [case[:8] for case in val_cases]
    assert list(objects_of(config_file, "train")) == [case[:8] for case in cases[1:5] + cases[6:]]
    written = json.loads(Path("data/nuclei/annotations/val.json").read_text())["annotations"]
    expected = [annotation for case in val_cases for annotation in objects[case]]
    for key in ("bbox", "area", "segmentation"):
        assert [one[key] for one in written] == [one[key] for one in expected]


def test_a_conversion_that_fails_names_the_file_and_leaves_nothing():
    with pytest.raises(DataError, match="bowl has no stage1_train"):
        convert_bowl(Path("bowl"), Path("data/nuclei"))
    clone_bowl("bowl", count=2)
    with pytest.raises(DataError, match="bowl exists already"):
        convert_bowl(Path("bowl"), Path("bowl"))
    damaged = min(Path("bowl").glob("stage1_train/*/masks/*.png"))
    damaged.write_text("no picture")
    with pytest.raises(DataError, match=re.escape(str(damaged))):
        convert_bowl(Path("bowl"), Path("data/nuclei"))
    assert list(Path("data").iterdir()) == []
