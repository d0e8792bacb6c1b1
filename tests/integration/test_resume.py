"""What a run records, and going on with it or from it."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from mmengine import Config
from mmengine.hooks import Hook

import mmdet_ext
from mmdet_ext.apis.configs import build_records
from mmdet_ext.apis.evaluate import ScoredSplit
from mmdet_ext.apis.progress import ProgressHook
from mmdet_ext.data.shapes import write_shapes
from mmdet_ext.engine.config_changes import require_schedule_to_the_end
from mmdet_ext.engine.fine_tune_hook import start_from, with_num_classes
from mmdet_ext.engine.quiet_runner import locked, quiet_runner
from mmdet_ext.engine.run_files import run_history
from mmdet_ext.engine.trained_model import open_model
from mmdet_ext.errors import UserError
from tests.commands import cli, fingerprint
from tests.runs import FIXTURES, read_weights, stored_config

RUN = Path("runs/mine")


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def val_images(run):
    """The stems of the images that a run's saved config validates on."""
    dataset = build_records(Config.fromfile(run / "mine.py").val_dataloader)
    return sorted(Path(dataset.get_data_info(ind)["img_path"]).stem for ind in range(len(dataset)))


def rate(checkpoint):
    return torch.load(checkpoint)["optimizer"]["param_groups"][-1]["lr"]


@pytest.fixture(scope="module")
def trained_project(tmp_path_factory):
    """A run of two epochs, on data without a val, that logs to no back end."""
    folder = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_shapes(Path("shapes"), train=15, val=0)
        Path("shapes/annotations/val.json").unlink()
        config = stored_config("atss", "run", trained=True)
        config.merge_from_dict(
            {
                "log_level": "INFO",
                "visualizer.vis_backends": [],
                "train_cfg": dict(max_epochs=2, val_interval=1),
                "optim_wrapper.optimizer.lr": 0.001,
                "param_scheduler": [dict(type="CosineAnnealingLR", convert_to_iter_based=True)],
            }
        )
        config.dump("mine.py")
        return folder, mmdet_ext.train("mine.py")


@pytest.fixture
def run(trained_project, tmp_path, monkeypatch):
    """A copy of that run and its data, whose later trainings draw nothing."""
    shutil.copytree(trained_project[0], tmp_path, dirs_exist_ok=True, copy_function=shutil.copy)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ScoredSplit, "save", lambda self, folder: None)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda self, file: None)
    edit(RUN / "run.json", str(trained_project[0]), str(tmp_path))
    return RUN


def test_a_run_says_what_it_holds_and_ends_with_its_evaluation(trained_project, run):
    result = trained_project[1]
    record = json.loads((run / "run.json").read_text())
    assert (record["config"], record["last"]) == ("mine.py", "epoch_2.pth")
    assert [file.name for file in run.glob("best_*")] == [record["best"]]
    assert [file.name for file in run.glob("*.py")] == ["mine.py"]
    assert record["data"]["image_size"] == [128, 128]

    aps = [entry["coco/bbox_mAP"] for entry in result.history.evaluations]
    assert len(aps) == 2 and round(result.evaluation.ap, 3) == max(aps) > 0.2
    assert result.history.losses[-1]["loss"] > 0
    written = json.loads((run / "evaluation/evaluation.json").read_text())
    for opened in (open_model(run), open_model(result.model_file)):
        assert opened.score_threshold == written["best"]["score"] != 0.3
        assert opened.train_image_size == (128, 128)

    config = Config.fromfile(run / "mine.py")
    assert (config.log_level, config.visualizer.name) == ("INFO", "visualizer")
    assert "Epoch(val)" in next(run.glob("*/*.log")).read_text()


def test_resuming_a_finished_run_gives_the_same_files(run):
    files = [run / "split.json", run / "model.safetensors"]
    before = [file.read_bytes() for file in files]
    (run / "model.onnx").touch()
    output = cli("train", "--resume", run)
    assert "All 2 epochs are trained" in output
    assert "Training in" not in output and "model.onnx" not in output
    assert [file.read_bytes() for file in files] == before


def test_training_on_names_the_exports_that_it_outdates(run):
    (run / "model.onnx").write_text("exported")
    output = cli("train", "--resume", run, "--epochs", 3)
    assert "runs/mine/model.onnx holds an earlier model" in output
    assert (run / "model.onnx").read_text() == "exported"


@pytest.mark.slow
def test_a_run_without_a_checkpoint_says_that_it_starts_over(run):
    for file in (*run.glob("*.pth"), run / "last_checkpoint", run / "model.safetensors"):
        file.unlink()
    assert "starts from the beginning" in cli("train", "--resume", run, "--epochs", 1)


def test_more_epochs_and_another_rate_are_trained_as_a_run_of_that_length_would(
    trained_project, run
):
    original = fingerprint(trained_project[0])
    edit(run / "mine.py", "lr=0.001", "lr=0.002")
    (run / "notes.py").write_text("model = 'mine'")
    output = cli("train", "--resume", run, "--epochs", 4)
    assert "Epoch 3/4" in output and "Epoch 2/4" not in output
    cosine = 0.002 * (1 + torch.cos(torch.tensor(torch.pi * 3 / 4))) / 2
    assert rate(run / "epoch_3.pth") == pytest.approx(float(cosine), rel=1e-3)
    steps = {int(s["step"]) for s in torch.load(run / "epoch_4.pth")["optimizer"]["state"].values()}
    assert steps == {torch.load(run / "epoch_4.pth")["meta"]["iter"]}
    assert [entry["step"] for entry in run_history(run).evaluations] == [1, 2, 3, 4]
    assert len(list(run.glob("best_*"))) == 1
    assert Config.fromfile(run / "mine.py").train_cfg.max_epochs == 4
    assert fingerprint(trained_project[0]) == original


@pytest.mark.slow
def test_a_run_on_grown_data_ends_its_schedule_with_its_last_epoch(run):
    before = val_images(run)
    write_shapes(Path("shapes"), train=30, val=0)
    Path("shapes/annotations/val.json").unlink()
    (run / "epoch_2.pth").write_bytes((run / "epoch_2.pth").read_bytes()[:1000])
    output = cli("train", "--resume", run)
    assert "data has changed" in output and "after epoch 1 of 2" in output
    assert set(val_images(run)) > set(before)
    checkpoint = torch.load(run / "epoch_2.pth")
    (scheduler,) = checkpoint["param_schedulers"]
    assert scheduler["T_max"] == scheduler["_global_step"] == checkpoint["meta"]["iter"]
    assert scheduler["T_max"] > 2 * torch.load(run / "epoch_1.pth")["meta"]["iter"]


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("runs/mine/mine.py", "stacked_convs=1", "stacked_convs=2", "bbox_head.stacked_convs"),
        ("runs/mine/mine.py", "AdamW", "Adam", "optimizer.type"),
        ("runs/mine/mine.py", "\nscale = (\n    128", "\nscale = (\n    256", "scale has changed"),
        ("runs/mine/mine.py", "max_epochs=2", "max_epochs=1", "cannot end after 1"),
        ("mine.py", "max_epochs=2", "max_epochs=4", "is no longer read"),
    ],
)
def test_a_change_that_cannot_be_followed_is_refused_by_name(run, file, old, new, named):
    edit(file, old, new)
    before = fingerprint(run)
    assert named in cli("train", "--resume", run, code=1)
    assert fingerprint(run) == before


def test_more_epochs_than_a_written_out_schedule_has_are_refused(run):
    edit(run / "mine.py", "convert_to_iter_based=True", "convert_to_iter_based=True, T_max=2")
    assert "ends at epoch 2" in cli("train", "--resume", run, "--epochs", 4, code=1)


@pytest.mark.parametrize(
    "scheduler",
    [
        dict(type="MultiStepLR", milestones=[1]),
        dict(type="CosineAnnealingLR", by_epoch=False, T_max=20),
        dict(type="PolyLR", by_epoch=False, end=20),
        dict(type="OneCycleLR", by_epoch=False, eta_max=1, total_steps=20),
    ],
)
def test_milestones_and_lengths_in_steps_count_as_written_out(scheduler):
    warm_up = dict(type="LinearLR", by_epoch=False, end=5)
    config = Config(dict(train_cfg=dict(max_epochs=2), param_scheduler=[warm_up, scheduler]))
    meta = dict(cfg=config.pretty_text, epoch=1, iter=10)
    require_schedule_to_the_end(config, meta)
    config.train_cfg.max_epochs = 4
    with pytest.raises(UserError, match=f"{scheduler['type']} that ends at epoch 2"):
        require_schedule_to_the_end(config, meta)
    config.param_scheduler = [warm_up, dict(type="MultiStepLR", milestones=[3])]
    require_schedule_to_the_end(config, meta)


def rename_images(data):
    """Move the images within the data, which draws the split anew."""
    (data / "images").rename(data / "photos")
    edit(data / "annotations/train.json", '"file_name": "', '"file_name": "photos/')


@pytest.mark.slow
def test_moved_and_renamed_data_takes_one_option_and_keeps_the_split(run):
    before = val_images(run)
    expected = mmdet_ext.evaluate(run)
    rename_images(Path("shapes").rename("moved"))
    assert "--data" in cli("train", "--resume", run, code=1)
    for model in (run, run / "model.safetensors"):
        assert mmdet_ext.evaluate(model, "moved").confusion == expected.confusion

    output = cli("train", "--resume", run, "--data", "moved", "--epochs", 3)
    assert "Epoch 3/3" in output and "has changed" not in output
    assert "split_file" in (run / "mine.py").read_text()  # so it was drawn otherwise
    assert val_images(run) == before
    assert val_images(run.rename("""the run's "new" place""")) == before


def start_only(monkeypatch, **arguments):
    """Make the run of ``mine.py`` with another seed for its split, and stop before it trains."""
    config = Config.fromfile("mine.py")
    for name in ("train", "val", "test"):
        config[f"{name}_dataloader"].dataset.seed = 1
    config.val_evaluator.seed = config.test_evaluator.seed = 1
    Path("second").mkdir()
    monkeypatch.chdir("second")
    Path("shapes").symlink_to("../shapes")
    config.dump("mine.py")
    monkeypatch.setattr("mmdet_ext.apis.run._train", lambda *arguments: None)
    monkeypatch.setattr("mmdet_ext.apis.run.close_run", lambda run, record, reporter: run)
    return mmdet_ext.train("mine.py", **arguments)


@pytest.mark.parametrize("start", ["run", "model file", "early model file", "unrecorded run"])
def test_fine_tuning_with_another_seed_validates_on_no_image_that_was_trained_on(
    run, monkeypatch, start
):
    before = val_images(run)
    first_split = json.loads((run / "split.json").read_text())
    model = run / "model.safetensors" if "file" in start else run
    if start == "early model file":
        open_model(run).save(model, held_out=first_split["val"])
    if start == "unrecorded run":
        (run / "run.json").unlink()
        (run / "split.json").unlink()
    second = start_only(monkeypatch, from_=model.resolve())
    assert val_images(Path()) != before
    assert val_images(second) == before
    assert json.loads((second / "split.json").read_text())["train"] == sorted(first_split["train"])
    assert val_images(second.rename("""the run's "new" place""")) == before


def test_a_fine_tuned_run_imports_what_the_first_one_does(run, monkeypatch):
    config = Config.fromfile(run / "mine.py")
    config.custom_imports.imports = "tests.runs"
    config.dump(run / "mine.py")
    second = start_only(monkeypatch, from_=run.resolve())
    assert Config.fromfile(second / "mine.py").custom_imports.imports == ["mmdet_ext", "tests.runs"]


def test_a_declared_val_that_the_first_model_was_trained_on_is_named(run):
    shutil.copy("shapes/annotations/train.json", "shapes/annotations/val.json")
    num_trained = len(json.loads((run / "split.json").read_text())["train"])
    note = f"The model was trained on {num_trained} of these images"
    assert note in mmdet_ext.evaluate(run / "model.safetensors", "shapes").notes[0]

    write_shapes(Path("other"), train=4, val=0, seed=1)
    for file in Path("other/images").iterdir():
        file.rename(f"shapes/images/other_{file.name}")
    edit("other/annotations/train.json", '"file_name": "', '"file_name": "other_')
    shutil.copy("other/annotations/train.json", "shapes/annotations/train.json")
    result = mmdet_ext.train("mine.py", from_=run / "model.safetensors")
    assert note in result.evaluation.notes[0]


def test_the_best_score_of_another_val_is_dropped_even_after_an_interrupted_resumption(
    run, monkeypatch
):
    coco = json.loads(Path("shapes/annotations/train.json").read_text())
    for annotation in coco["annotations"]:
        annotation["bbox"][2] -= 1
    Path("shapes/annotations/train.json").write_text(json.dumps(coco))
    best_scores = []

    def press_ctrl_c(hook, runner):
        best_scores.append(runner.message_hub.get_info("best_score"))
        raise KeyboardInterrupt

    monkeypatch.setattr(ProgressHook, "before_train", press_ctrl_c)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            mmdet_ext.train(resume=run, epochs=3)
    assert best_scores == [None, None]


def test_other_data_and_a_val_that_was_trained_on_are_refused(run):
    write_shapes(Path("other"), train=4, val=2, seed=1)
    assert "--from" in cli("train", "--resume", run, "--data", "other", code=1)
    shutil.copy("shapes/annotations/train.json", "shapes/annotations/val.json")
    assert "was trained on" in cli("train", "--resume", run, code=1)
    assert "was trained on" in mmdet_ext.evaluate(run).notes[0]


def test_only_a_run_that_nothing_else_trains_is_resumed(run):
    with locked(run):
        assert "Another process" in cli("train", "--resume", run, code=1)
    Path("project").mkdir()
    shutil.copy("mine.py", "project")
    assert "not the folder of a run" in cli("train", "--resume", "project", code=1)
    assert [file.name for file in Path("project").iterdir()] == ["mine.py"]
    for file in run.glob("*.pth"):
        file.unlink()
    assert "--from" in cli("train", "--resume", run, code=1)


@pytest.mark.slow
def test_a_run_of_the_first_release_is_left_as_it_is_until_it_trains_on(project):
    old = Path(shutil.copytree(FIXTURES / "run_0.1.0", "old"))
    write_shapes(Path("data"), train=20, val=0)
    Path("data/annotations/val.json").unlink()
    before = fingerprint(old)
    (logged,) = run_history(old).evaluations
    assert round(mmdet_ext.evaluate(old, "data").ap, 3) == logged["coco/bbox_mAP"] > 0
    assert fingerprint(old) == before

    rename_images(Path(shutil.copytree("data", "renamed")))
    assert "did not record its split" in cli("train", "--resume", old, "--data", "renamed", code=1)
    result = mmdet_ext.train("data", resume=old, epochs=2)
    assert [entry["step"] for entry in result.history.evaluations] == [1, 2]
    assert Config.fromfile(old / "mine.py").log_level == "INFO"
    assert open_model(result.model_file).score_threshold == result.evaluation.best.score


def test_a_stored_run_of_format_1_predicts_as_it_did(project):
    stored = FIXTURES / "run_format_1"
    write_shapes(project / "one", train=0, val=1)
    expected = json.loads((stored / "detections.json").read_text())
    for source in (stored, stored / "model.safetensors"):
        detector = mmdet_ext.Detector(source, device="cpu")
        assert detector.trained.score_threshold == expected["score_threshold"]
        found = next(detector("one/images")).found[:3]
        for key in ("bboxes", "scores", "labels"):
            torch.testing.assert_close(found[key], torch.tensor(expected[key]), atol=1e-2, rtol=0)


class StopBeforeTraining(Hook):
    def before_train(self, runner):
        raise StopIteration


@pytest.mark.parametrize(
    ("model", "key"),
    [
        ("retinanet", "bbox_head.retina_cls.weight"),
        ("centripetalnet", "mask_head.conv_logits.weight"),
    ],
)
def test_fine_tuning_keeps_what_each_class_learned_under_its_name(project, model, key):
    open_model(FIXTURES / model).save(Path("start.safetensors"), held_out=[])
    for file in Path("shapes/annotations").iterdir():
        edit(file, '"name": "ellipse"}', '"name": "oval"}, {"id": 9, "name": "star"}')
        edit(file, '"category_id": 1,', '"category_id": 9,')
    classes = ["triangle", "oval", "star", "rectangle"]
    config = stored_config(model, "work", val_dataloader=None, val_cfg=None, val_evaluator=None)
    config.train_dataloader.dataset.metainfo.classes = classes
    config.model = with_num_classes(config.model, 4)
    config.model.backbone.init_cfg = dict(type="Pretrained", checkpoint="is_not_fetched.pth")
    start_from(config, "start.safetensors")
    runner = quiet_runner(config)
    runner.register_hook(StopBeforeTraining())
    with pytest.raises(StopIteration):
        runner.train()

    old = read_weights(FIXTURES / model / "epoch_8.pth")
    new = runner.model.state_dict()
    assert torch.equal(new["backbone.conv1.weight"], old["backbone.conv1.weight"])
    old_rows = old[key].unflatten(0, (-1, 3))
    new_rows = new[key].unflatten(0, (-1, 4))
    assert torch.equal(new_rows[:, [3, 0]], old_rows[:, [1, 2]])
    assert not torch.equal(new_rows[:, 1], old_rows[:, 0])
