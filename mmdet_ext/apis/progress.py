"""What is reported while a run trains."""

import math
from pathlib import Path
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdet_ext.apis.pace import Pace, StepTimer
from mmdet_ext.apis.reporter import Reporter, ShowStep
from mmdet_ext.engine.run_files import resume_command

AP_TITLES = {"bbox": "Box AP", "segm": "Mask AP"}


class ProgressHook(Hook):
    """Reports where the run is, each step, how long the run will take, and each evaluation."""

    def __init__(self, run: Path, reporter: Reporter, show_step: ShowStep) -> None:
        self.run = run
        self.reporter = reporter
        self.show_step = show_step
        self.timer: StepTimer | None = None

    def before_train(self, runner: Runner) -> None:
        if runner.iter < runner.max_iters:
            self.reporter.say(f"Training in {self.run}. If it stops: {resume_command(self.run)}")
        self.timer = StepTimer(runner.train_dataloader)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if self.timer:
            self.timer.start_step()

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if self.timer and (pace := self.timer.end_step()):
            self.timer = None
            self.reporter.say(_duration(runner, pace))
        text = f"Epoch {runner.epoch + 1}/{runner.max_epochs}, loss {outputs['loss'].item():.2f}"
        self.show_step(text, runner.iter + 1, runner.max_iters)

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        figures = []
        for kind, title in AP_TITLES.items():
            key = f"coco/{kind}_mAP"
            if key in metrics:
                figures.append(f"{title} {metrics[key]:.3f}, AP50 {metrics[f'{key}_50']:.3f}")
        self.reporter.say(f"Epoch {runner.epoch}/{runner.max_epochs}: {'; '.join(figures)}")


def _duration(runner: Runner, pace: Pace) -> str:
    num_steps = runner.max_iters - runner.iter
    num_evaluations = math.ceil((runner.max_epochs - runner.epoch) / runner.val_interval)
    num_val_imgs = (num_evaluations + 1) * len(runner.val_dataloader.dataset)
    minutes = round(pace.seconds(num_steps, num_val_imgs) / 60)
    if minutes < 2:
        duration = "a minute"
    elif minutes < 120:
        duration = f"{minutes} minutes"
    else:
        duration = f"{minutes / 60:.1f} hours"
    return f"The run has {runner.max_iters:,} steps, and will take about {duration}."
