"""What `mmdet-ext train` shows while it trains."""

import math
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from rich.progress import Progress

from mmdet_ext.apis.pace import Pace, StepTimer
from mmdet_ext.cli.console import console

AP_TITLES = {"bbox": "Box AP", "segm": "Mask AP"}


class ProgressHook(Hook):
    """Moves a progress bar, says how long the run will take, and prints each evaluation."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.task = progress.add_task("Starting", total=None)
        self.timer: StepTimer | None = None

    def before_train(self, runner: Runner) -> None:
        self.timer = StepTimer(runner.train_dataloader)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if self.timer:
            self.timer.start_step()

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if self.timer and (pace := self.timer.end_step()):
            self.timer = None
            _print_duration(runner, pace)
        text = f"Epoch {runner.epoch + 1}/{runner.max_epochs}, loss {outputs['loss'].item():.2f}"
        self.progress.update(
            self.task, description=text, completed=runner.iter + 1, total=runner.max_iters
        )

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        figures = []
        for kind, title in AP_TITLES.items():
            key = f"coco/{kind}_mAP"
            if key in metrics:
                figures.append(f"{title} {metrics[key]:.3f}, AP50 {metrics[f'{key}_50']:.3f}")
        console.print(f"Epoch {runner.epoch}/{runner.max_epochs}: {'; '.join(figures)}")


def _print_duration(runner: Runner, pace: Pace) -> None:
    num_steps = runner.max_iters - runner.iter
    num_evaluations = math.ceil((runner.max_epochs - runner.epoch) / runner.val_interval)
    num_val_imgs = num_evaluations * len(runner.val_dataloader.dataset)
    minutes = round(pace.seconds(num_steps, num_val_imgs) / 60)
    if minutes < 2:
        duration = "a minute"
    elif minutes < 120:
        duration = f"{minutes} minutes"
    else:
        duration = f"{minutes / 60:.1f} hours"
    console.print(f"The run has {runner.max_iters:,} steps, and will take about {duration}.")
