"""`model.safetensors`: what it keeps, and what it refuses to build."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from mmdet_ext.engine.model_file import ModelFileError
from mmdet_ext.engine.trained_model import open_model
from mmdet_ext.errors import UserError
from mmdet_ext.predict import Detector
from tests.commands import cli
from tests.runs import FIXTURES, MODELS

FILE = Path("model.safetensors")
CONV = dict(type="ConvModule", in_channels=1, out_channels=1, kernel_size=1)


@pytest.fixture(scope="module")
def saved_atss(tmp_path_factory):
    file = tmp_path_factory.mktemp("model") / FILE
    open_model(FIXTURES / "atss").save(file, held_out=[])
    return file


def rewritten(file, change):
    with safe_open(file, "pt") as opened:
        description = json.loads(opened.metadata()["mmdet_ext"])
    change(description)
    save_file(load_file(file), FILE, metadata=dict(mmdet_ext=json.dumps(description)))
    return FILE


@pytest.mark.parametrize("model", MODELS)
def test_the_file_alone_predicts_what_its_run_does(project, model):
    from_run = Detector(FIXTURES / model)
    from_run.trained._replace(score_threshold=0.42, train_image_size=(9, 7)).save(FILE, [])
    from_file = Detector(FILE)
    expected = next(from_run("shapes/images/val_0001.png")).found
    found = next(from_file("shapes/images/val_0001.png")).found
    assert len(expected) > 0
    assert all(torch.equal(found[key], value) for key, value in expected.items())
    trained = from_file.trained
    assert trained.classes == ["ellipse", "rectangle", "triangle"]
    assert (trained.score_threshold, trained.train_image_size) == (0.42, (9, 7))
    assert trained.input_size == (128, 128)


@pytest.mark.parametrize(
    ("part", "cfg"),
    [
        ("neck", dict(type="pathlib.Path.touch")),
        ("neck", dict(type="os.mkdir", path="made")),
        ("neck", dict(type="FPN", _scope_="this")),
        ("neck", dict(type="BertModel")),
        ("neck", dict(type="KnowledgeDistillationSingleStageDetector", teacher_config="a.py")),
        ("neck", dict(type=["FPN"])),
        ("backbone", dict(type="ResNet", depth=18, pretrained="weights.pth")),
        ("test_cfg", dict(nms=dict(type="open('made', 'w')"))),
        ("test_cfg", dict(nms=dict(type="FPN"))),
        ("test_cfg", dict(nms=[["type", "open('made', 'w')"]])),
        ("test_cfg", {"a': open('made', 'w'), 'b": 1}),  # --from would write it into a config
        ("neck", dict(CONV, padding_mode="os.mkdir", padding="made")),
        ("neck", dict(CONV, padding_mode="this")),
        ("neck", dict(type="SwinTransformer", patch_cfg=dict(conv_type="this"))),
        ("bbox_head", dict(type="ATSSVLFusionHead")),
    ],
)
def test_a_part_that_is_not_registered_or_would_fetch_is_refused(project, saved_atss, part, cfg):
    file = rewritten(saved_atss, lambda description: description["model"].update({part: cfg}))
    with pytest.raises(ModelFileError, match=f"was not opened: model.{part}"):
        open_model(file)
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda one: one["test_pipeline"].append(dict(type="os.getcwd")), "test_pipeline.4"),
        (lambda one: one["test_pipeline"][1].update(resize_type="this"), "not registered"),
        (lambda one: one["test_pipeline"][1].update(type="RandomSamplingNegPos"), "other files"),
        (lambda one: one["model"]["neck"].update(in_channels=1), "cannot be built"),
        (lambda one: one.update(format=2), "Upgrade"),
        (lambda one: one.pop("classes"), "damaged.*classes"),
        (lambda one: one["model"]["bbox_head"].update(num_classes=5), "cannot be built"),
    ],
)
def test_a_description_that_cannot_be_right_is_named(project, saved_atss, change, message):
    with pytest.raises(UserError, match=message):
        open_model(rewritten(saved_atss, change))


def test_other_files_are_named(project, saved_atss):
    FILE.write_bytes(saved_atss.read_bytes()[:-100])
    assert "is cut off" in cli("evaluate", FILE, "shapes", code=1)
    save_file(load_file(saved_atss), FILE)
    assert "no description" in cli("evaluate", FILE, "shapes", code=1)
    assert "no trained model" in cli("evaluate", FIXTURES / "atss/epoch_8.pth", code=1)


def test_a_folder_with_only_the_model_file_opens_and_is_explained(project, saved_atss):
    Path("kept").mkdir()
    shutil.copy(saved_atss, "kept")
    assert open_model("kept").weights_file == str("kept" / FILE)
    assert "--data" in cli("explain", "kept", code=1)
    assert "This config" in cli("explain", "kept" / FILE, "--data", "shapes", "--pictures", 0)
