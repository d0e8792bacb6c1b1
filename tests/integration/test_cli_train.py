"""`mmdet-ext init` and `train`."""

import json
import re
import shlex
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from mmengine import Config
from mmengine.optim import build_optim_wrapper
from mmengine.runner import Runner

import mmdet_ext
from mmdet_ext.apis import plan
from mmdet_ext.apis.pace import Pace
from mmdet_ext.engine.run_files import run_history
from mmdet_ext.engine.trained_model import open_model
from mmdet_ext.models.channels_last import suits_channels_last
from tests import folders
from tests.commands import cli, fingerprint
from tests.runs import FIXTURES, read_weights, stored_config


def edit(file, old, new):
    text = Path(file).read_text("utf-8")
    assert old in text
    Path(file).write_text(text.replace(old, new), "utf-8")


def quick_config(name, *options):
    """What init writes for two epochs, cut to eight steps each and without a download."""
    cli("init", "shapes", "--epochs", 2, "--batch-size", 2, "--image-size", 64, *options)
    edit(name, "epoch_size=256", "epoch_size=16")
    edit(name, "backbone=dict(", "backbone=dict(pretrained=False, ")
    return name


@pytest.mark.parametrize("name", ['it\'s "x"', "a\\b [red]c $d$ %s {e}", "é #'''"])
def test_init_keeps_names_as_text_and_works_from_any_folder(project, monkeypatch, name):
    folders.write_coco(project / name, lambda coco, split: coco["categories"][0].update(name=name))
    for _ in range(2):
        cli("init", name, "--model", "fcos")
    second = next(project.glob("*_fcos_2.py"))
    monkeypatch.chdir(project / "shapes")
    Config.fromfile(second).dump("dumped.py")
    dataset = Config.fromfile("dumped.py").train_dataloader.dataset
    assert (dataset.source, dataset.metainfo.classes[0]) == (str(project / name), name)
    assert "fit for training" in cli("check", second)


def test_init_takes_limits_from_the_data(project, data):
    folders.with_stand_in_images(data / "dense/nuclei.json", project / "many")
    cli("init", "many", "--model", "centripetalnet")
    limits = Config.fromfile("many_centripetalnet.py").model.test_cfg
    assert min(limits.corner_topk, limits.max_per_img, limits.max_pairs / 4) > 375


@pytest.mark.parametrize(
    "options",
    [
        *(f"--model {model}" for model in plan.MODELS),
        "--masks --image-size 96",
        "--size s --image-size 1024",
        "--backbone test_efficientnet",
    ],
)
def test_a_written_config_trains_every_parameter_that_is_not_frozen(project, options):
    cli("init", "shapes", "--batch-size", 2, *options.split())
    config = Config.fromfile(min(project.glob("*.py")))
    config.train_dataloader.dataset.pipeline[1].crop_size = 160
    model = MODELS.build(config.model)
    assert suits_channels_last(model) == ("--backbone" not in options)
    optim_wrapper = build_optim_wrapper(model, config.optim_wrapper)
    optim_wrapper.zero_grad = lambda: None
    batch = next(iter(Runner.build_dataloader(config.train_dataloader, seed=0)))
    assert model.train_step(batch, optim_wrapper)["loss"].isfinite()
    assert [
        name for name, p in model.named_parameters() if p.requires_grad and p.grad is None
    ] == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--backbone no_such_net", "timm has no model"),
        ("--masks --model fcos", "no mask head"),
        ("--epochs 2 --minutes 2", "Give one"),
    ],
)
def test_bad_options_are_refused_and_leave_nothing(project, options, cause):
    assert cause in cli("train", "shapes", *options.split(), code=1)
    assert [path.name for path in project.iterdir()] == ["shapes"]


def test_minutes_become_a_fixed_schedule_that_fits(project, monkeypatch):
    pace = Pace(0.2, load_seconds=0.01, batch_size=8, num_cached_steps=1, cached_share=1)
    monkeypatch.setattr("mmdet_ext.apis.init.measure_pace", lambda config: pace)
    cli("init", "shapes", "--minutes", 10)
    config = Config.fromfile("shapes_atss.py")
    loader = config.train_dataloader
    num_steps = config.train_cfg.max_epochs * loader.sampler.epoch_size / loader.batch_size
    assert 0.2 * num_steps == pytest.approx(530, abs=15)
    assert "too short" in cli("init", "shapes", "--minutes", 0.1, code=1)


@pytest.mark.parametrize(
    ("options", "size"),
    [("--minutes 2", "n"), ("--minutes 60", "s"), ("--minutes 60 --size n", "n")],
)
def test_a_long_budget_takes_the_next_size(project, monkeypatch, options, size):
    pace = Pace(0.2, load_seconds=0.01, batch_size=8, num_cached_steps=1, cached_share=1)
    monkeypatch.setattr("mmdet_ext.apis.init.measure_pace", lambda config: pace)
    cli("init", "shapes", *options.split())
    assert Config.fromfile("shapes_atss.py").model.backbone.model_name == plan.SIZES[size].backbone


@pytest.mark.slow
def test_minutes_are_measured_on_this_machine(project):
    cli("init", "shapes", "--minutes", 600, "--batch-size", 1)
    assert Config.fromfile("shapes_atss.py").train_cfg.max_epochs > 100


@pytest.mark.slow
def test_train_leaves_its_report_resumes_and_overwrites_nothing(project):
    before = fingerprint("shapes")
    config = quick_config("shapes_centripetalnet_mask.py", "--masks")
    output = cli("train", config)
    run = Path("runs/shapes_centripetalnet_mask")
    assert "The run has 16 steps, and will take about" in output
    assert f"mmdet-ext predict {run} " in output and "Mask AP" in output and "triangle" in output
    for pattern in ("best_*.pth", "curves.png", "ap_by_class.png", "samples/val_0001.jpg"):
        assert len(list(run.glob(pattern))) == 1

    first = fingerprint(run)
    copy = Path(shutil.copytree(run, "copy"))
    (copy / "epoch_2.pth").unlink()
    (copy / "last_checkpoint").write_text(str(project / run / "epoch_1.pth"))
    output = cli("train", "--resume", copy)
    assert "Epoch 2/2" in output and "Epoch 1/2:" not in output
    assert f"{run}_2" in cli("train", config)
    torch.testing.assert_close(
        read_weights(f"{run}_2/epoch_2.pth"), read_weights(run / "epoch_2.pth"), atol=0, rtol=0
    )
    assert (fingerprint(run), fingerprint("shapes")) == (first, before)


@pytest.mark.slow
def test_a_run_whose_ap_still_rose_names_a_command_that_trains_on(project, monkeypatch):
    monkeypatch.setattr("mmdet_ext.engine.history.History.was_still_rising", lambda history: True)
    schedule = dict(train_cfg=dict(max_epochs=1), optim_wrapper=dict(optimizer=dict(lr=1e-3)))
    stored_config("atss", "run", trained=True, **schedule).dump("mine.py")
    command = shlex.split(cli("train", "mine.py").splitlines()[-1])
    assert command[0] == "mmdet-ext"
    assert "Epoch 2/2" in cli(*command[1:])


@pytest.mark.slow
def test_a_run_that_learned_little_says_so(project):
    stored_config("atss", "run", train_cfg=dict(max_epochs=1)).dump("mine.py")
    output = cli("train", "mine.py")
    assert "The model has learned little" in output
    assert output.endswith("--epochs 2\n")


def test_a_second_config_says_how_to_train_the_first(project):
    assert "is not read" not in cli("init", "shapes")
    assert "To train that one: mmdet-ext train shapes_atss.py" in cli("init", "shapes")


def test_a_written_config_tests_on_the_test_split_if_there_is_one(project):
    cli("init", "shapes")
    shutil.copy("shapes/annotations/val.json", "shapes/annotations/test.json")
    cli("init", "shapes")
    for name, split in (("shapes_atss.py", "val"), ("shapes_atss_2.py", "test")):
        config = Config.fromfile(name)
        assert config.test_dataloader.dataset.split == split
        assert config.test_evaluator.get("split", "val") == split
        assert config.val_dataloader.dataset.split == "val"


@pytest.mark.slow
def test_a_model_file_is_fine_tuned_for_other_classes(project, monkeypatch):
    monkeypatch.setattr("mmdet_ext.apis.plan.MIN_EPOCH_SIZE", 8)
    open_model(FIXTURES / "centripetalnet").save(Path("start.safetensors"), held_out=[])
    for file in Path("shapes/annotations").iterdir():
        coco = json.loads(file.read_text())
        coco["categories"].reverse()
        coco["categories"][0]["name"] = "wedge"
        for annotation in coco["annotations"]:
            del annotation["segmentation"]
        file.write_text(json.dumps(coco))
    assert "Leave out" in cli(
        "train", "shapes", "--from", "start.safetensors", "--size", "s", code=1
    )
    result = mmdet_ext.train("shapes", from_="start.safetensors", epochs=1, image_size=128)
    ap50 = {figures.name: figures.ap50 for figures in result.evaluation.classes}
    assert min(ap50["ellipse"], ap50["rectangle"]) > 0.5 > ap50["wedge"]  # after a single step
    assert result.evaluation.mask_ap is None


def write_arrows(root):
    """Two classes, of which each is the other's mirror image."""
    folders.put(root / "data.yaml", "names: [west, east]\n")
    rng = np.random.default_rng(0)
    for split, count in (("train", 16), ("val", 8)):
        (root / "images" / split).mkdir(parents=True)
        for index in range(count):
            x, y = rng.integers(0, 100, 2)
            tip, back = (x + 60, x) if index % 2 else (x, x + 60)
            image = rng.integers(0, 90, (160, 160, 3), np.uint8)
            cv2.fillPoly(image, [np.array([(tip, y + 30), (back, y), (back, y + 60)])], (0, 0, 255))
            cv2.imwrite(str(root / f"images/{split}/{index}.png"), image)
            line = f"{index % 2} {(x + 30) / 160} {(y + 30) / 160} 0.375 0.375\n"
            folders.put(root / f"labels/{split}/{index}.txt", line)


@pytest.mark.slow
def test_the_default_model_tells_mirror_images_apart_and_then_needs_no_download(
    project, monkeypatch
):
    write_arrows(project / "arrows")
    cli("train", "arrows", "--epochs", 6, "--image-size", 64)
    run = Path("runs/arrows_atss")
    assert run_history(run).best()["coco/bbox_mAP_50"] >= 0.95

    monkeypatch.setattr("timm.models._builder.load_pretrained", None)
    cli("predict", run, "arrows/images/val")
    assert re.search(r"On 8 images, 0 of [1-9]\d* detections differ", cli("export", run))
    assert "This config" in cli("explain", run, "--pictures", 1)
