"""What `mmdet-ext init` and `train` show in a terminal."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich.progress import Progress

from mmdet_ext.apis.reporter import Reporter, ShowStep
from mmdet_ext.apis.run import TrainResult
from mmdet_ext.cli.check import check_config, check_data, conclude
from mmdet_ext.cli.console import console, with_progress
from mmdet_ext.cli.evaluate import print_evaluation
from mmdet_ext.data.source import Source
from mmdet_ext.engine.run_files import resume_command

WEAK_AP50 = 0.25  # below this, a model is of little use


class ConsoleReporter(Reporter):
    """Adds progress bars, and the tables of `mmdet-ext check`."""

    def say(self, text: str) -> None:
        console.print(text)

    def track(self, items: Iterable, total: int, title: str) -> Iterable:
        return with_progress(items, total, title)

    @contextmanager
    def steps(self) -> Iterator[ShowStep]:
        with Progress(console=console, transient=True) as progress:
            task = progress.add_task("Starting", total=None)

            def show_step(description: str, num_done: int, num_steps: int) -> None:
                progress.update(task, description=description, completed=num_done, total=num_steps)

            yield show_step

    def check_data(self, data: str, masks: bool, seed: int) -> Source:
        source, problems = check_data(data, images=True, masks=masks, seed=seed)
        conclude(problems)
        return source

    def check_config(self, path: str) -> None:
        conclude(check_config(path, images=True))


def print_result(result: TrainResult) -> None:
    """Print a finished run's evaluation and files, and what to do next."""
    run = str(result.run)
    print_evaluation(result.evaluation)
    console.print(f"Pictures:   {run}/curves.png, ap_by_class.png and samples/")
    if result.model_file:
        console.print(f"Model:      {result.model_file}")
    console.print(f"Next:       {shlex.join(['mmdet-ext', 'predict', run])} IMAGES")
    if result.history.was_still_rising():
        console.print("\nAP was still rising at the end. To train on, for as long again:")
    elif (result.evaluation.ap50 or 0) < WEAK_AP50 and result.history.evaluations:
        console.print("\nThe model has learned little. Check the labels in worst/, or train on:")
    else:
        return
    epochs = 2 * int(result.history.evaluations[-1]["step"])
    console.print(f"{resume_command(run)} --epochs {epochs}")
