"""What `mmdet-ext train` prints and draws at the end of a run."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdet_ext.cli.console import console, print_table
from mmdet_ext.cli.predict import save_picture
from mmdet_ext.cli.progress import AP_TITLES
from mmdet_ext.engine.history import History
from mmdet_ext.engine.run_files import run_checkpoint, run_config, run_history
from mmdet_ext.predict import Detector
from mmdet_ext.viz.curves import draw_class_ap, draw_curves

NUM_SAMPLES = 6


def report(run: Path, val_dataset: Any) -> None:
    """Draw a finished run's curves and some detections, and say what to do next."""
    detector = Detector(run)
    history = run_history(run)
    draw_curves(history.losses, history.evaluations).savefig(run / "curves.png")
    if history.evaluations:
        _report_classes(run, detector.classes, history)

    num_samples = min(NUM_SAMPLES, len(val_dataset))
    img_paths = [val_dataset.get_data_info(index)["img_path"] for index in range(num_samples)]
    (run / "samples").mkdir(exist_ok=True)
    for prediction in detector(img_paths):
        picture = run / "samples" / f"{Path(prediction.path).stem}.jpg"
        save_picture(prediction, detector.classes, picture)

    charts = ", ".join(sorted(file.name for file in run.glob("*.png")))
    console.print(f"Checkpoint: {run_checkpoint(run)}")
    console.print(f"Pictures:   {run}/{charts} and samples/")
    console.print(f"Next:       {shlex.join(['mmdet-ext', 'predict', str(run), img_paths[0]])}")
    if history.was_still_rising():
        command = shlex.join(["mmdet-ext", "train", str(run_config(run)), "--from", str(run)])
        console.print("\nAP was still rising at the end. To train on, for as long again:")
        console.print(command)


def _report_classes(run: Path, classes: Sequence[str], history: History) -> None:
    best = history.best()
    if any(f"coco/bbox_AP_{name}" not in best for name in classes):
        return  # only FastCocoMetric(classwise=True) gives them
    class_aps = {
        title: [best[f"coco/{kind}_AP_{name}"] for name in classes]
        for kind, title in AP_TITLES.items()
        if f"coco/{kind}_mAP" in best
    }
    draw_class_ap(classes, class_aps).savefig(run / "ap_by_class.png")
    columns = [
        [f"{ap:.3f}" if ap >= 0 else "not in val" for ap in aps] for aps in class_aps.values()
    ]
    console.print(f"\nThe best epoch is {best['step']}:")
    print_table(["Class", *class_aps], zip(classes, *columns, strict=True))
