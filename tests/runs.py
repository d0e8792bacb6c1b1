"""The stored tiny runs, and quick new processes to train them in."""

import multiprocessing

import torch
from mmengine import Config
from mmengine.registry import RUNNERS

from tests.support import ROOT

FIXTURES = ROOT / "tests/fixtures"
MODELS = ["atss", "fcos", "retinanet", "centripetalnet"]  # the last has a mask head
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["mmdet_ext", "torch._dynamo"])


def stored_config(model, work_dir, /, trained=False, **changes):
    """It reads shapes/ in the current folder."""
    config = Config.fromfile(FIXTURES / model / "config.py")
    config.merge_from_dict(dict(work_dir=str(work_dir), log_level="ERROR", **changes))
    config.load_from = str(FIXTURES / model / "epoch_8.pth") if trained else None
    return config


def short_run(model, work_dir, epochs=1, **changes):
    schedule = dict(max_epochs=epochs, val_interval=1)
    return RUNNERS.build(stored_config(model, work_dir, train_cfg=schedule, **changes))


def read_weights(path):
    return torch.load(path, map_location="cpu")["state_dict"]
