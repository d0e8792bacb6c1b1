"""Stored runs, precision, seeds, NaN, checkpoints that do not fit, and kills."""

import json
import random
import time
from pathlib import Path

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.registry import RUNNERS
from torch.testing import assert_close

from mmdet_ext.data.shapes import write_shapes
from mmdet_ext.engine.checkpoint_hook import ASIDE
from mmdet_ext.engine.precision import DivergedError
from mmdet_ext.models.whole_weights import CheckpointMismatchError
from mmdet_ext.predict import Detector, run_checkpoint
from tests.runs import FIXTURES, MODELS, PROCESSES, read_weights, short_run, stored_config

every_model = pytest.mark.parametrize("model", MODELS)


@every_model
def test_a_stored_run_predicts_as_it_did_and_resumes(project, model):
    write_shapes(project / "one", train=0, val=1)
    found = next(Detector(FIXTURES / model, device="cpu")("one/images")).found[:3]
    for key, value in json.loads((FIXTURES / model / "detections.json").read_text()).items():
        assert_close(found[key], torch.tensor(value), atol=1e-2, rtol=0)
    runner = short_run(model, "run", epochs=9, trained=True, resume=True)
    runner.train()
    assert {int(s["step"]) for s in runner.optim_wrapper.optimizer.state.values()} == {400 + 2}


class Watch(Hook):
    def __init__(self, model):
        self.losses, self.dtypes = [], set()
        model.backbone.conv1.register_forward_hook(lambda _, __, out: self.dtypes.add(out.dtype))

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.losses.append(outputs["loss"])


@every_model
@pytest.mark.parametrize(
    ("wrapper", "dtype"),
    [("Bfloat16OptimWrapper", torch.bfloat16), ("AmpOptimWrapper", torch.half)],
)
def test_training_and_prediction_under_autocast(project, model, device, wrapper, dtype):
    if (device == "cuda") != torch.cuda.is_available() or (device, dtype) == ("cpu", torch.half):
        pytest.skip("the runner takes the GPU if there is one, and --amp needs one")
    runner = short_run(model, "run", trained=True, optim_wrapper=dict(type=wrapper))
    exact = runner.test()["coco/bbox_mAP_50"]
    with torch.autocast(device, dtype):
        assert runner.test()["coco/bbox_mAP_50"] == pytest.approx(exact, abs=0.1)
        found = runner.model.test_step(next(iter(runner.test_dataloader)))[0].pred_instances
    assert exact > 0.2 and found.bboxes.dtype == found.scores.dtype == torch.float32
    runner.register_hook(watch := Watch(runner.model))
    runner.train()
    assert dtype in watch.dtypes
    assert [(loss.dtype, bool(loss.isfinite())) for loss in watch.losses] == [
        (torch.float, True)
    ] * 2


@every_model
@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU sums in any order")
def test_the_same_seed_gives_the_same_weights(project, model):
    def weights(name, seed):
        short_run(model, name, epochs=2, randomness=dict(seed=seed)).train()
        return torch.cat([w.flatten() for w in read_weights(f"{name}/epoch_2.pth").values()])

    first = weights("a", 1)
    assert first.equal(weights("b", 1)) and not first.equal(weights("c", 2))


class Poison(Hook):
    """Makes a weight NaN before or after the last step of the second epoch."""

    def __init__(self, stage):
        setattr(self, stage, self.poison)

    def poison(self, runner, **_):
        if runner.iter == 3:
            next(runner.model.bbox_head.parameters()).data.fill_(torch.nan)


@pytest.mark.parametrize("model", ["atss", "centripetalnet"])
@pytest.mark.parametrize(
    ("stage", "finding"),
    [("before_train_iter", "loss is nan"), ("after_train_iter", "is not finite")],
)
def test_nan_stops_the_run_and_spares_the_checkpoints(project, model, stage, finding):
    runner = short_run(model, "run", 3, default_hooks=dict(checkpoint=dict(max_keep_ckpts=1)))
    runner.register_hook(Poison(stage))
    with pytest.raises(DivergedError, match=finding):
        runner.train()
    assert Path("run/last_checkpoint").read_text().endswith("epoch_1.pth")
    files = list(Path("run").glob("*.pth"))
    assert len(files) == 2  # the last and the best
    assert all(w.isfinite().all() for file in files for w in read_weights(file).values())


@every_model
def test_a_checkpoint_for_other_classes_must_be_trained_before_it_predicts(project, model):
    heads = ("bbox_head", "mask_head")[: 1 + (model == "centripetalnet")]
    config = stored_config(model, "run", True, model={h: dict(num_classes=5) for h in heads})
    runner = RUNNERS.build(config)
    with pytest.raises(CheckpointMismatchError, match=r"num_classes=5.*has shape"):
        runner.test()
    batch = next(iter(runner.train_dataloader))
    runner.model.train().train_step(batch, runner.build_optim_wrapper(config.optim_wrapper))
    assert len(runner.model.eval().test_step(batch)) == 4


def go_on(work_dir, epochs, started):
    torch.set_num_threads(1)
    hooks = dict(checkpoint=dict(max_keep_ckpts=1))
    few = dict(dataset=dict(indices=4))
    runner = short_run(
        "atss", work_dir, epochs, resume=True, default_hooks=hooks, train_dataloader=few
    )
    runner.load_or_resume()
    started.value = runner.epoch
    runner.train()


def test_twenty_kills(project):
    run, chance, saved, while_saving = project / "run", random.Random(0), 0, 0

    def wait_for(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert process.is_alive() and time.monotonic() < deadline
            time.sleep(0.0005)

    def drafts():
        return {file.name for file in run.glob(f"{ASIDE}/*")}

    for kill in range(20):
        started = PROCESSES.Value("i", -1, lock=False)
        process = PROCESSES.Process(target=go_on, args=(run, 1000, started))
        process.start()
        try:
            wait_for(lambda s=started: s.value >= 0)
            time.sleep(chance.uniform(0, 1.2))
            if kill % 2:
                wait_for(lambda: not drafts())
                wait_for(drafts)
        finally:
            process.kill(), process.join()
        assert started.value == saved
        while_saving += kill % 2 and bool(drafts())
        assert all(read_weights(file) for file in run.glob("*.pth"))
        if saved or (run / "last_checkpoint").exists():
            epoch = torch.load((run / "last_checkpoint").read_text())["meta"]["epoch"]
            assert epoch >= saved
            saved = epoch
    assert saved >= 3 and while_saving >= 3
    short_run("atss", run, saved + 1, resume=True).train()
    assert (run / f"epoch_{saved + 1}.pth").exists() and run_checkpoint(run).name.startswith("best")
