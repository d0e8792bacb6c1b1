"""The hook that keeps a run's record and history up to date."""

import math
from pathlib import Path
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import EpochBasedTrainLoop, Runner

from mmdet_ext.engine.history import HISTORY_FILE, History
from mmdet_ext.engine.run_record import RunRecord
from mmdet_ext.engine.saved_checkpoints import best_name, file_name
from mmdet_ext.whole_files import write_json

VAL_FINGERPRINT = "val_fingerprint"  # in a checkpoint's meta: the val that its best score is of
STEPS_PER_ENTRY = 10  # whose losses are averaged
RECORDED_APS = ("coco/bbox_mAP", "coco/bbox_mAP_50", "coco/segm_mAP", "coco/segm_mAP_50")


class RecordHook(Hook):
    """Writes ``run.json`` and ``history.json`` after each checkpoint and each evaluation."""

    priority = "LOWEST"  # after CheckpointHook

    def __init__(self, run: Path, record: RunRecord, history: History) -> None:
        self.run = run
        self.record = record
        self.history = history
        self._recent_losses: list[dict[str, Any]] = []

    def before_train(self, runner: Runner) -> None:
        """Forget what came after the checkpoint from which the run goes on."""
        history = self.history
        history.losses = [entry for entry in history.losses if entry["step"] <= runner.iter]
        history.evaluations = [
            entry for entry in history.evaluations if entry["step"] <= progress(runner)
        ]

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        losses = {name: value.detach() for name, value in outputs.items() if "loss" in name}
        self._recent_losses.append(losses)
        if len(self._recent_losses) == STEPS_PER_ENTRY or self.is_last_train_iter(runner):
            self._add_losses(step=runner.iter + 1)
        self._save_after_checkpoint(runner)

    def after_train_epoch(self, runner: Runner) -> None:
        self._save_after_checkpoint(runner)

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        aps = {key: float(metrics[key]) for key in RECORDED_APS if key in metrics}
        if aps:
            self.history.evaluations.append(dict(step=progress(runner), **aps))
        self._save(runner)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if self.record.data is not None:
            checkpoint["meta"][VAL_FINGERPRINT] = self.record.data.fingerprints["val"]

    def _add_losses(self, step: int) -> None:
        entry: dict[str, float] = dict(step=step)
        for name in self._recent_losses[0]:
            values = [losses[name] for losses in self._recent_losses if name in losses]
            entry[name] = float(sum(values)) / len(values)
        self._recent_losses = []
        if all(map(math.isfinite, entry.values())):  # JSON has no other numbers
            self.history.losses.append(entry)

    def _save_after_checkpoint(self, runner: Runner) -> None:
        if _last_name(runner) != self.record.last:
            self._save(runner)

    def _save(self, runner: Runner) -> None:
        self.record.last = _last_name(runner)
        self.record.best = best_name(runner.message_hub.runtime_info)
        write_json(self.run / HISTORY_FILE, self.history)
        self.record.save(self.run)


def progress(runner: Runner) -> int:
    """The epochs that are done, or the steps if the loop counts no epochs."""
    return runner.epoch if isinstance(runner.train_loop, EpochBasedTrainLoop) else runner.iter


def _last_name(runner: Runner) -> str | None:
    path = runner.message_hub.get_info("last_ckpt")
    return file_name(path) if path else None
