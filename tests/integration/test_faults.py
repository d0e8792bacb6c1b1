"""Stored runs, precision, seeds and kills."""

import json
import os
import random
import time

import pytest
import torch
from mmengine.hooks import Hook
from torch.testing import assert_close

from mmdet_ext.data.shapes import write_shapes
from mmdet_ext.engine.drafts import DRAFT_FOLDER
from mmdet_ext.engine.run_files import run_checkpoint
from mmdet_ext.predict import Detector
from tests.runs import FIXTURES, MODELS, PROCESSES, read_weights, short_run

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
        self.losses = []
        self.dtypes = set()
        model.backbone.conv1.register_forward_hook(lambda _, __, out: self.dtypes.add(out.dtype))

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.losses.append(outputs["loss"])


@pytest.mark.slow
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
        # Rounding may swap two detections of nearly one score, but must not lose an object,
        # which on these few images costs several times as much.
        assert runner.test()["coco/bbox_mAP_50"] == pytest.approx(exact, abs=0.01)
        found = runner.model.test_step(next(iter(runner.test_dataloader)))[0].pred_instances
    assert exact > 0.8
    assert found.bboxes.dtype == found.scores.dtype == torch.float32
    runner.register_hook(watch := Watch(runner.model))
    runner.train()
    assert dtype in watch.dtypes
    assert len(watch.losses) == 2
    assert all(loss.dtype == torch.float32 and loss.isfinite() for loss in watch.losses)


@pytest.mark.slow
@every_model
@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU sums in any order")
def test_the_same_seed_gives_the_same_weights(project, model):
    def weights(name, seed):
        short_run(model, name, epochs=2, randomness=dict(seed=seed)).train()
        return torch.cat([w.flatten() for w in read_weights(f"{name}/epoch_2.pth").values()])

    first = weights("a", 1)
    assert first.equal(weights("b", 1)) and not first.equal(weights("c", 2))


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


@pytest.mark.slow
def test_a_run_killed_twenty_times_goes_on_from_its_last_whole_checkpoint(project):
    run = project / "run"
    chance = random.Random(0)
    saved = 0  # the epoch of the last whole checkpoint
    while_saving = 0  # the kills that left a draft

    def wait_for(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert process.is_alive() and time.monotonic() < deadline
            time.sleep(0.0005)

    def drafts():
        """``Path.glob`` would raise when the run removes a folder that it is about to list."""
        walk = os.walk(run / DRAFT_FOLDER)
        return {name for _, _, names in walk for name in names if name.endswith(".pth")}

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
            process.kill()
            process.join()
        assert started.value == saved
        if kill % 2 and drafts():
            while_saving += 1
        assert all(read_weights(file) for file in run.glob("*.pth"))
        if saved or (run / "last_checkpoint").exists():
            epoch = torch.load((run / "last_checkpoint").read_text())["meta"]["epoch"]
            assert epoch >= saved
            saved = epoch
    assert saved >= 3 and while_saving >= 3
    short_run("atss", run, saved + 1, resume=True).train()
    assert (run / f"epoch_{saved + 1}.pth").exists() and run_checkpoint(run).name.startswith("best")
