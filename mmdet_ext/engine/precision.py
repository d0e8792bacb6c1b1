"""Training in bfloat16 on any device, and stopping when the numbers give out."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmdet.registry import HOOKS, OPTIM_WRAPPERS
from mmengine.device import get_device
from mmengine.hooks import Hook
from mmengine.optim import OptimWrapper
from mmengine.runner import Runner
from torch import nn

from mmdet_ext.errors import UserError


class DivergedError(UserError, FloatingPointError):
    """Training cannot go on, since a loss or a weight is no longer a number."""

    def __init__(self, runner: Runner, finding: str) -> None:
        super().__init__(
            f"Training stopped at step {runner.iter + 1}: {finding}. The checkpoints in "
            f"{runner.work_dir} are from before, and were left as they are. Lower "
            "optim_wrapper.optimizer.lr, or train without --amp."
        )


@OPTIM_WRAPPERS.register_module(force=True)
class Bfloat16OptimWrapper(OptimWrapper):
    """Runs the forward pass under bfloat16 autocast. Unlike ``--amp``, it also takes a CPU."""

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), torch.autocast(get_device(), torch.bfloat16):
            yield


@HOOKS.register_module(force=True)
class FiniteLossHook(Hook):
    """Stops a run at the first loss that is NaN or infinite, before anything is saved."""

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if math.isfinite(outputs["loss"].item()):
            return
        bad = [f"{k} is {v.item()}" for k, v in outputs.items() if not math.isfinite(v.item())]
        images = [sample.get("img_path") for sample in data_batch["data_samples"]]
        raise DivergedError(runner, f"{', '.join(bad)}, on the images {images}")
