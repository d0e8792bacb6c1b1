"""A checkpoint hook whose files are whole, finite and loadable."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from mmdet.registry import HOOKS
from mmengine import hooks as stock
from mmengine.fileio import LocalBackend
from mmengine.logging import HistoryBuffer, print_log
from mmengine.runner import Runner
from torch import nn

from mmdet_ext.engine.checkpoints import TRUST_SWITCH
from mmdet_ext.engine.drafts import DraftingRunner
from mmdet_ext.engine.precision import DivergedError
from mmdet_ext.engine.safe_types import is_loadable
from mmdet_ext.registry import replaces_stock

NORM_STATISTICS = ("running_mean", "running_var")


@replaces_stock(HOOKS)
class CheckpointHook(stock.CheckpointHook):
    """mmengine's hook, with its arguments and its files.

    A run may be killed while it saves, and it stops rather than save weights that have diverged.
    """

    file_backend: Any
    _infinite_constants: frozenset[str] = frozenset()  # such as a mask for attention

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        trainable = {name for name, param in runner.model.named_parameters() if param.requires_grad}
        self._infinite_constants = frozenset(
            name
            for name in _not_finite(runner.model)
            if name not in trainable and not name.endswith(NORM_STATISTICS)
        )

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        """Keep functions and the data set's objects out, with which the file would be refused."""
        message_hub = checkpoint.get("message_hub", {})
        histories = message_hub.get("log_scalars", {})
        runtime_info = message_hub.get("runtime_info", {})
        for name, history in histories.items():
            histories[name] = _StoredHistory(history)
        for entries in (checkpoint.get("meta", {}), runtime_info):
            if "dataset_meta" in entries:
                entries["dataset_meta"] = _as_plain_data(entries["dataset_meta"])
        # Resuming needs these as they are.
        for name, value in runtime_info.items():
            if not is_loadable(value):
                print_log(
                    f"The message hub's {name!r} is not plain data. To load this checkpoint, give "
                    f"its types to torch.serialization.add_safe_globals, or set {TRUST_SWITCH}=1.",
                    logger="current",
                    level=logging.WARNING,
                )

    def _save_checkpoint(self, runner: Runner) -> None:
        self._require_finite(runner)
        with self._drafting(runner) as drafting_runner:
            super()._save_checkpoint(drafting_runner)

    def _save_best_checkpoint(self, runner: Runner, metrics: dict) -> None:
        if not self.save_best:
            return
        self._require_finite(runner)
        with self._drafting(runner) as drafting_runner:
            super()._save_best_checkpoint(drafting_runner, metrics)

    def _require_finite(self, runner: Runner) -> None:
        for name in _not_finite(runner.model):
            if name not in self._infinite_constants:
                raise DivergedError(runner, f"{name} is not finite")

    @contextmanager
    def _drafting(self, runner: Runner) -> Iterator[Any]:
        """The runner to save with. Nothing is replaced or deleted unless the block completes."""
        backend = getattr(self, "file_backend", None)
        if not isinstance(backend, LocalBackend):  # an object store writes whole files by itself
            yield runner
            return
        drafting_runner = DraftingRunner(runner, self.out_dir)
        self.file_backend = drafting_runner.backend
        try:
            yield drafting_runner
        finally:
            self.file_backend = backend
        drafting_runner.finish()


def _not_finite(model: nn.Module) -> list[str]:
    """The names of the parameters and buffers that hold a NaN or an infinity."""
    tensors = [*model.named_parameters(), *model.named_buffers()]
    return [
        name
        for name, tensor in tensors
        if tensor.is_floating_point() and not tensor.isfinite().all()
    ]


class _StoredHistory:
    """Is unpickled as the given ``HistoryBuffer``, which itself pickles its class's functions."""

    def __init__(self, history: HistoryBuffer) -> None:
        self.history = history

    def __reduce__(self) -> tuple[type, tuple[np.ndarray, np.ndarray, int]]:
        values, counts = self.history.data
        return HistoryBuffer, (values, counts, self.history.max_length)


def _as_plain_data(value: Any) -> Any:
    """The value, with its text in place of each object in it that a checkpoint may not hold."""
    if is_loadable(value):
        return value
    if isinstance(value, dict):
        return {_as_plain_data(key): _as_plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_plain_data(item) for item in value]
    return str(value)
