"""Which config and checkpoint a folder without a record stands for, and what is never written."""

import os
import shutil
from pathlib import Path

import pytest
import torch

from mmdet_ext.cli.demo import provide_shapes
from mmdet_ext.engine.checkpoints import DownloadError, load_from_huggingface
from mmdet_ext.engine.quiet_runner import locked
from mmdet_ext.engine.run_files import run_checkpoint, run_config
from mmdet_ext.engine.trained_model import open_model
from mmdet_ext.errors import UserError
from mmdet_ext.whole_files import whole_file
from tests.commands import fingerprint
from tests.runs import FIXTURES


@pytest.fixture
def folder(tmp_path):
    """A work folder from elsewhere, in which the lower a file's epoch, the newer it seems."""
    for age, name in enumerate(["epoch_2", "epoch_9", "epoch_10"]):
        runtime_info = dict(best_ckpt="C:\\elsewhere\\best_coco_bbox_mAP_epoch_2.pth")
        meta = dict(experiment_name="mine_20260101_120000")
        file = tmp_path / f"{name}.pth"
        torch.save(dict(meta=meta, message_hub=dict(runtime_info=runtime_info)), file)
        os.utime(file, (1000 - age, 1000 - age))
    shutil.copy(FIXTURES / "atss/config.py", tmp_path / "mine.py")
    return tmp_path


def cut_off(file):
    file.write_bytes(file.read_bytes()[:-30])


def test_the_last_whole_checkpoint_is_taken_whatever_the_file_times(folder):
    assert run_checkpoint(folder).name == "epoch_10.pth"
    cut_off(folder / "epoch_10.pth")
    assert run_checkpoint(folder).name == "epoch_9.pth"
    (folder / "last_checkpoint").write_text("/elsewhere/epoch_2.pth")
    assert run_checkpoint(folder).name == "epoch_2.pth"
    (folder / "epoch_2.pth").write_bytes(b"")
    (folder / "epoch_9.pth").unlink()
    with pytest.raises(UserError, match="no checkpoint that is whole"):
        run_checkpoint(folder)
    with pytest.raises(UserError, match=r"epoch_10\.pth is cut off"):
        open_model(folder, folder / "epoch_10.pth")


def test_of_two_best_checkpoints_the_one_that_training_named_is_taken(folder):
    for epoch in (2, 7):
        shutil.copy(folder / "epoch_2.pth", folder / f"best_coco_bbox_mAP_epoch_{epoch}.pth")
    assert run_checkpoint(folder).name == "best_coco_bbox_mAP_epoch_2.pth"


def test_other_python_files_are_neither_taken_for_the_config_nor_run(folder):
    (folder / "a_script.py").write_text("model = open('ran', 'w')")
    (folder / "broken.py").write_text("model = (")
    (folder / "backup.py").write_text((folder / "mine.py").read_text() + "load_from = 'a'\n")
    assert run_config(folder).name == "mine.py"
    (folder / "mine.py").rename(folder / "renamed.py")
    with pytest.raises(UserError, match=r"backup\.py.*renamed\.py"):
        run_config(folder)


@pytest.mark.parametrize(
    ("text", "message"), [('{"format": 2}', "Upgrade"), ("[1]", "not the record"), ("", "not the")]
)
def test_a_record_that_cannot_be_read_is_named(folder, text, message):
    (folder / "run.json").write_text(text)
    with pytest.raises(UserError, match=message):
        run_config(folder)


def test_a_run_has_one_trainer_at_a_time(tmp_path):
    with locked(tmp_path), pytest.raises(UserError, match="Another process"), locked(tmp_path):
        pass
    with locked(tmp_path):
        pass


def test_a_write_that_fails_leaves_the_old_file_and_no_other(tmp_path):
    (tmp_path / "model").write_text("old")
    with pytest.raises(OSError, match="full"), whole_file(tmp_path / "model") as draft:
        draft.write_text("ne")
        raise OSError("The disk is full")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("model", "old")]


def test_weights_that_cannot_be_fetched_get_the_way_round(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(DownloadError, match="Without a network"):
        load_from_huggingface("hf://timm/not-in-the-cache")


def test_the_demo_writes_into_no_folder_that_is_there(project):
    before = fingerprint("shapes")
    provide_shapes(Path("shapes"))
    assert fingerprint("shapes") == before
