"""`mmdet-ext train`: mmengine's runner under a progress bar, and a report of the run."""

import json
import shlex
from pathlib import Path
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from rich.progress import Progress

from mmdet_ext.apis.configs import load_config
from mmdet_ext.cli.console import console, print_table
from mmdet_ext.cli.predict import save_picture
from mmdet_ext.engine.run_files import run_checkpoint
from mmdet_ext.engine.runner import quiet_runner, resume_if_saved
from mmdet_ext.predict import Detector
from mmdet_ext.viz.curves import draw_class_ap, draw_curves

SAMPLES = 6
KINDS = {"bbox": "Box", "segm": "Mask"}


class ProgressHook(Hook):
    def __init__(self, progress: Progress) -> None:
        self.progress, self.task = progress, progress.add_task("Starting", total=None)

    def after_train_iter(self, runner: Runner, batch_idx: int, *_: Any, **named: Any) -> None:
        loss = named["outputs"]["loss"].item()
        text = f"Epoch {runner.epoch + 1}/{runner.max_epochs}, loss {loss:.2f}"
        self.progress.update(
            self.task, description=text, completed=runner.iter + 1, total=runner.max_iters
        )

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        figures = [
            f"{title} AP {metrics[key]:.3f}, AP50 {metrics[f'{key}_50']:.3f}"
            for kind, title in KINDS.items()
            if (key := f"coco/{kind}_mAP") in metrics
        ]
        console.print(f"Epoch {runner.epoch}/{runner.max_epochs}: {'; '.join(figures)}")


def train(config_file: Path, run: Path, resume: bool) -> None:
    config = load_config(config_file)
    config.merge_from_dict(dict(work_dir=str(run.resolve()), resume=resume))
    if resume:
        resume_if_saved(config)
    runner = quiet_runner(config)
    console.print(
        f"Training in {run}. If it stops: mmdet-ext train --resume {shlex.quote(str(run))}"
    )
    with Progress(console=console, transient=True) as progress:
        runner.register_hook(ProgressHook(progress))
        runner.train()
        evaluated = [record["step"] for record in read_history(run)[1]]
        if runner.epoch not in evaluated:  # it stopped between its last checkpoint and evaluation
            runner.val_loop.run()
    dataset = runner.val_dataloader.dataset
    samples = [dataset.get_data_info(i)["img_path"] for i in range(min(SAMPLES, len(dataset)))]
    report(run, samples)


def read_history(run: Path) -> tuple[list[dict], list[dict]]:
    """The training records and the evaluations, of a run and of its resumptions."""
    losses, evaluations = {}, {}
    for file in sorted(run.glob("*/vis_data/scalars.json")):
        for line in file.read_text(encoding="utf-8").splitlines(keepends=True):
            record = json.loads(line) if line.endswith("\n") else {}  # else it was cut off
            if "loss" in record:
                losses[record["step"]] = record
            elif "coco/bbox_mAP" in record:
                evaluations[record["step"]] = record
    return [losses[s] for s in sorted(losses)], [evaluations[s] for s in sorted(evaluations)]


def report_classes(run: Path, classes: list[str], evaluations: list[dict]) -> None:
    kinds = {kind: title for kind, title in KINDS.items() if f"coco/{kind}_mAP" in evaluations[0]}
    best = max(evaluations, key=lambda record: record[f"coco/{list(kinds)[-1]}_mAP"])
    if any(f"coco/bbox_AP_{name}" not in best for name in classes):
        return  # only FastCocoMetric(classwise=True) gives them
    by_class = {
        f"{title} AP": [best[f"coco/{kind}_AP_{name}"] for name in classes]
        for kind, title in kinds.items()
    }
    draw_class_ap(classes, by_class).savefig(run / "ap_by_class.png")
    cells = [[f"{ap:.3f}" if ap >= 0 else "not in val" for ap in aps] for aps in by_class.values()]
    console.print(f"\nThe best epoch is {best['step']}:")
    print_table(["Class", *by_class], zip(classes, *cells, strict=True))


def report(run: Path, samples: list[str]) -> None:
    detector, (losses, evaluations) = Detector(run), read_history(run)
    draw_curves(losses, evaluations).savefig(run / "curves.png")
    if evaluations:
        report_classes(run, detector.classes, evaluations)
    (run / "samples").mkdir(exist_ok=True)
    for prediction in detector(samples):
        save_picture(
            prediction, detector.classes, run / "samples" / f"{Path(prediction.path).stem}.jpg"
        )
    console.print(f"Checkpoint: {run_checkpoint(run)}")
    charts = ", ".join(sorted(file.name for file in run.glob("*.png")))
    console.print(f"Pictures:   {run}/{charts} and samples/")
    console.print(f"Next:       {shlex.join(['mmdet-ext', 'predict', str(run), samples[0]])}")
