"""`mmdet-ext check`."""

import subprocess
import sys
from pathlib import Path

import pytest
from mmengine import Config

from tests import folders
from tests.commands import cli
from tests.support import STOCK_CONFIGS


def test_check_reports_without_importing_torch(tmp_path):
    script = (
        "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules))\n"
        "from mmdet_ext_tools.launch import main; main()"
    )
    command = [sys.executable, "-c", script, "check", folders.write_voc(tmp_path)]
    output = subprocess.check_output(command, text=True)
    assert "Pascal VOC" in output and "naïve dog" in output and output.endswith("False\n")


def test_check_says_what_it_took_and_counts_crowds_apart(tmp_path):
    def first_is_a_crowd(coco, split):
        coco["annotations"][0]["iscrowd"] = 1

    output = " ".join(cli("check", folders.write_coco(tmp_path, first_is_a_crowd)).split())
    assert "Classes: from the categories of annotations/train.json, annotations/val.json" in output
    assert "Splits: train is annotations/train.json; val is annotations/val.json" in output
    assert "Images: 4 used, 0 left out Label files: 2 used, 0 left out" in output
    assert " train 2 2 1 1 " in output  # images, boxes, crowds, most in one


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
def test_check_compares_a_stock_configs_classes_with_the_data(tmp_path, classes, heads, finding):
    config = Config.fromfile(STOCK_CONFIGS / "atss/atss_r50_fpn_1x_coco.py")
    config.model.bbox_head.num_classes = heads
    for split in ("train", "val"):
        dataset = config[f"{split}_dataloader"].dataset
        dataset.update(data_root=str(folders.write_coco(tmp_path)), metainfo=dict(classes=classes))
        dataset.update(ann_file=f"annotations/{split}.json", data_prefix=dict(img="images/"))
    config.dump(tmp_path / "mine.py")
    assert finding in cli("check", tmp_path / "mine.py", code=int("fit" not in finding))
