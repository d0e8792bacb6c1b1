"""Training a table's rows, and reporting them."""

import hashlib
import json
import statistics
import sys
from pathlib import Path
from typing import NamedTuple, TypedDict

from matplotlib.figure import Figure
from mmengine import Config

from mmdet_ext.apis.run_data import fingerprint, read_split
from mmdet_ext.engine.quiet_runner import locked, quiet_runner, save_config
from mmdet_ext.engine.saved_checkpoints import last_checkpoint
from mmdet_ext.evaluation import found_and_false  # noqa: F401  It registers the rows' metric.
from mmdet_ext.new_names import unused_name
from mmdet_ext.whole_files import write_json, write_whole

NEVER = sys.maxsize  # as an epoch
RESULT_FILE = "result.json"


class Column(NamedTuple):
    title: str
    metric_key: str
    scale: int


COLUMNS = (
    Column("AP", "coco/bbox_mAP", scale=100),
    Column("AP50", "coco/bbox_mAP_50", scale=100),
    Column("Mask AP", "coco/segm_mAP", scale=100),
    Column("Recall, %", "pairs/recall", scale=100),
    Column("False in an image", "pairs/false", scale=1),
)


class RowResult(TypedDict):
    """A row as a table's JSON file holds it."""

    title: str
    paper: str
    seeds: list[dict[str, float]]  # each seed's figures, by the title of their column


def data_fingerprints(config: Config) -> list[str]:
    """Those of the config's train and val data."""
    return [fingerprint(read_split(config[f"{name}_dataloader"])) for name in ("train", "val")]


def result_of(config: Config, fingerprints: list[str], folder: Path) -> dict[str, float]:
    """Train or resume, unless it is done. Tables share a run: its settings and its data name it."""
    identity = repr([config.to_dict(), fingerprints])
    run = folder / hashlib.sha256(identity.encode()).hexdigest()[:12]
    run.mkdir(parents=True, exist_ok=True)
    with locked(run):
        if not (run / RESULT_FILE).exists():
            write_json(run / RESULT_FILE, _train(config, run))
    return json.loads((run / RESULT_FILE).read_text())


def _train(config: Config, run: Path) -> dict[str, float]:
    config.work_dir = str(run)
    config.train_cfg.val_begin = NEVER  # it is evaluated once, below
    save_config(config, run / "config.py")
    runner = quiet_runner(config, resume_from=last_checkpoint(run))
    runner.train()
    metrics = runner.val_loop.run()
    return {
        column.title: round(column.scale * metrics[column.metric_key], 2)
        for column in COLUMNS
        if column.metric_key in metrics
    }


def _mean_cell(row: RowResult, title: str) -> str:
    """The row's mean over its seeds in a column, or nothing if it has no such figure."""
    values = [figures[title] for figures in row["seeds"] if title in figures]
    return f"{statistics.fmean(values):.1f}" if values else ""


def markdown(rows: list[RowResult]) -> str:
    """A table of each figure's mean over the seeds, and of each seed's AP."""
    titles = [
        column.title for column in COLUMNS if any(_mean_cell(row, column.title) for row in rows)
    ]
    cites_paper = any(row["paper"] for row in rows)
    header = ["Row", *titles, "AP by seed"]
    if cites_paper:
        header.append("The paper's AP on COCO")
    lines = [header, ["---"] * len(header)]
    for row in rows:
        means = [_mean_cell(row, title) for title in titles]
        ap_by_seed = ", ".join(f"{figures['AP']:.1f}" for figures in row["seeds"])
        line = [row["title"], *means, ap_by_seed]
        lines.append([*line, row["paper"]] if cites_paper else line)
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def plot(rows: list[RowResult]) -> Figure:
    """Each seed's AP, beside the paper's."""
    figure = Figure(figsize=(9, 1.2 + 0.4 * len(rows)), layout="constrained")
    our_axes, paper_axes = figure.subplots(1, 2, sharey=True)
    for y, row in enumerate(rows):
        aps = [figures["AP"] for figures in row["seeds"]]
        our_axes.plot(aps, [y] * len(aps), marker="o", color="C0")
        if row["paper"]:
            paper_axes.plot(float(row["paper"]), y, marker="s", color="C1")
    our_axes.set_yticks(range(len(rows)), [row["title"] for row in rows])
    our_axes.set(xlabel="AP here, by seed", ylim=(len(rows) - 0.5, -0.5))
    paper_axes.set(xlabel="The paper's AP on COCO")
    return figure


def save_table(rows: list[RowResult], folder: Path, table: str) -> Path:
    """Write the JSON, Markdown and PNG files beside any that hold other figures.

    Returns:
        Their path, without a suffix.
    """
    content = (json.dumps(rows, indent=1) + "\n").encode()
    same = [file.stem for file in folder.glob(f"{table}*.json") if file.read_bytes() == content]
    places = [(folder, suffix) for suffix in (".json", ".md", ".png")]
    name = min(same) if same else unused_name(table, *places)
    write_whole(folder / f"{name}.json", content)
    write_whole(folder / f"{name}.md", markdown(rows).encode())
    plot(rows).savefig(folder / f"{name}.png")
    return folder / name
