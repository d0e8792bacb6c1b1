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
    """Runs the forward pass under bfloat16 autocast. Unlike ``--amp``, it also takes a CPU.

    It has the arguments of mmengine's ``OptimWrapper``.
    """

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
        findings = [
            f"{name} is {loss.item()}" for name, loss in outputs.items() if not loss.isfinite()
        ]
        # mmyolo's batches hold one dict of tensors in place of data samples.
        img_paths = [getattr(sample, "img_path", None) for sample in data_batch["data_samples"]]
        if any(img_paths):
            findings.append(f"on the images {img_paths}")
        raise DivergedError(runner, ", ".join(findings))
