"""Training a table's rows, and reporting them."""

import hashlib
import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from mmengine import Config

from mmdet_ext.engine.runner import quiet_runner, resume_if_saved
from mmdet_ext.evaluation import found_and_false  # noqa: F401

FIGURES = {
    "AP": ("coco/bbox_mAP", 100),
    "AP50": ("coco/bbox_mAP_50", 100),
    "Mask AP": ("coco/segm_mAP", 100),
    "Recall, %": ("pairs/recall", 100),
    "False in an image": ("pairs/false", 1),
}


def result_of(config: Config, folder: Path) -> dict[str, float]:
    """Train or resume, unless it is done. Tables share a run, since its settings name it."""
    run = folder / hashlib.sha256(repr(config.to_dict()).encode()).hexdigest()[:12]
    if not (stored := run / "result.json").exists():
        config.work_dir = str(run)
        resume_if_saved(config)
        config.train_cfg.val_begin = 1 << 30  # evaluated once, below
        runner = quiet_runner(config)
        runner.train()
        metrics = runner.val_loop.run()
        figures = {
            name: round(scale * metrics[key], 2)
            for name, (key, scale) in FIGURES.items()
            if key in metrics
        }
        (draft := run / "result.tmp").write_text(json.dumps(figures))
        draft.replace(stored)
    return json.loads(stored.read_text())


def markdown(rows: list[dict]) -> str:
    """Each figure's mean over the seeds, and each seed's AP."""
    names = [name for name in FIGURES if any(name in row["seeds"][0] for row in rows)]
    lines = [["Row", *names, "AP by seed", "The paper's AP on COCO"]]
    lines.append(["---"] * len(lines[0]))
    for row in rows:
        seeds = row["seeds"]
        means = [f"{np.mean([s[n] for s in seeds]):.1f}" if n in seeds[0] else "" for n in names]
        each = ", ".join(f"{seed['AP']:.1f}" for seed in seeds)
        lines.append([row["title"], *means, each, row["paper"]])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def plot(rows: list[dict]) -> Figure:
    figure = Figure(figsize=(9, 1.2 + 0.4 * len(rows)), layout="constrained")
    ours, paper = figure.subplots(1, 2, sharey=True)
    for place, row in enumerate(rows):
        ours.plot([seed["AP"] for seed in row["seeds"]], [place] * len(row["seeds"]), "o-C0")
        if row["paper"]:
            paper.plot(float(row["paper"].rstrip("*")), place, "sC1")
    ours.set_yticks(range(len(rows)), [row["title"] for row in rows])
    ours.set(xlabel="AP here, by seed", ylim=(len(rows) - 0.5, -0.5))
    paper.set(xlabel="The paper's AP on COCO")
    return figure
