"""What the checkpoint hook saves is finite, whole and loadable."""

import enum
from pathlib import Path

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader

from mmdet_ext.engine.precision import DivergedError
from tests.runs import read_weights, short_run

KEEP_ONE = dict(checkpoint=dict(max_keep_ckpts=1))
LAST_STEP_OF_EPOCH_2 = 3


def head_weight(model):
    return next(model.bbox_head.parameters()).data


def norm_statistic(model):
    return model.backbone.bn1.running_var


class Poison(Hook):
    """Fills a tensor of the model before or after the last step of the second epoch."""

    def __init__(self, stage, tensor_of, value):
        self.tensor_of = tensor_of
        self.value = value
        setattr(self, stage, self.poison)

    def poison(self, runner, **_):
        if runner.iter == LAST_STEP_OF_EPOCH_2:
            self.tensor_of(runner.model).fill_(self.value)


@pytest.mark.parametrize(
    ("model", "poison", "finding"),
    [
        ("atss", ("before_train_iter", head_weight, torch.nan), "loss is nan.*train_0"),
        ("centripetalnet", ("before_train_iter", head_weight, torch.nan), "loss is nan"),
        ("atss", ("after_train_iter", head_weight, torch.nan), "weight is not finite"),
        ("atss", ("before_train_iter", norm_statistic, torch.inf), "running_var is not finite"),
    ],
)
def test_divergence_stops_the_run_and_spares_the_checkpoints(project, model, poison, finding):
    runner = short_run(model, "run", epochs=3, default_hooks=KEEP_ONE)
    runner.register_hook(Poison(*poison))
    with pytest.raises(DivergedError, match=finding):
        runner.train()
    assert Path("run/last_checkpoint").read_text().endswith("epoch_1.pth")
    files = list(Path("run").glob("*.pth"))
    assert len(files) == 2  # the last and the best
    assert all(weight.isfinite().all() for file in files for weight in read_weights(file).values())


def test_infinite_constants_are_saved(project):
    runner = short_run("atss", "run")
    runner.model.neck.floor = torch.nn.Parameter(torch.tensor(-torch.inf), requires_grad=False)
    runner.model.neck.register_buffer("mask", torch.tensor([0, -torch.inf]))
    runner.train()
    weights = read_weights("run/epoch_1.pth")
    assert weights["neck.floor"] == weights["neck.mask"][1] == -torch.inf


def test_a_runner_may_save_folders(project):
    runner = short_run("atss", "run", epochs=3, default_hooks=KEEP_ONE)

    def save_as_deepspeed_does(out_dir, filename, *args, meta, **kwargs):
        Path(out_dir, filename).mkdir(parents=True, exist_ok=True)
        Path(out_dir, filename, "epoch.txt").write_text(str(meta["epoch"]))
        Path(out_dir, "latest").write_text(filename)

    runner.save_checkpoint = save_as_deepspeed_does
    runner.train()
    assert [folder.name for folder in Path("run").glob("epoch_*")] == ["epoch_3.pth"]
    assert len(list(Path("run").glob("best_*/epoch.txt"))) == 1
    assert Path(Path("run/last_checkpoint").read_text(), "epoch.txt").read_text() == "3"
    assert Path("run/latest").read_text() == "epoch_3.pth"


class Season(enum.Enum):
    WINTER = 1


def test_a_run_with_its_own_metainfo_and_statistics_resumes(project, monkeypatch):
    def new_run(epochs, resume):
        metainfo = dict(colors=dict(a=1))
        train_dataloader = dict(dataset=dict(metainfo=metainfo))
        return short_run("atss", "run", epochs, resume=resume, train_dataloader=train_dataloader)

    with monkeypatch.context() as patch:  # the run that resumes knows nothing of the statistic
        patch.setattr(HistoryBuffer, "_statistics_methods", {})
        HistoryBuffer.register_statistics(lambda history: 0)
        first = new_run(epochs=1, resume=False)
        first.train_dataloader.dataset._metainfo["season"] = Season.WINTER
        first.train()
    metainfo = CheckpointLoader.load_checkpoint("run/epoch_1.pth")["meta"]["dataset_meta"]
    assert metainfo["colors"] == dict(a=1)
    assert metainfo["season"] == "Season.WINTER"

    second = new_run(epochs=2, resume=True)
    second.train()
    first_losses, _ = first.message_hub.get_scalar("train/loss").data
    all_losses, _ = second.message_hub.get_scalar("train/loss").data
    assert len(all_losses) == 4
    assert all_losses[:2].tolist() == first_losses.tolist()
