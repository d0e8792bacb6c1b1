"""A run's losses and AP."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure


def draw_curves(losses: Sequence[Mapping], evaluations: Sequence[Mapping]) -> Figure:
    """From mmengine's records: those of training steps, and those of evaluations."""
    figure = Figure(figsize=(11, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    for axes, records, marker, suffixes in (
        (left, losses, "", None),
        (right, evaluations, "o", ("_mAP", "_mAP_50")),
    ):
        for name in records[0] if records else ():
            if name.endswith(suffixes) if suffixes else "loss" in name:
                points = (
                    [record["step"] for record in records],
                    [record[name] for record in records],
                )
                axes.plot(*points, marker=marker, label=name.removeprefix("coco/"))
        if records:
            axes.legend()
        axes.grid(alpha=0.3)
    left.set(title="Training loss", xlabel="Step", yscale="log")
    right.set(title="AP on val", xlabel="Epoch", ylim=(0, 1))
    return figure


def draw_class_ap(classes: Sequence[str], columns: Mapping[str, Sequence[float]]) -> Figure:
    """Bars of each kind of AP. A class that val lacks has a negative one, and gets no bar."""
    figure = Figure(figsize=(7, 1.4 + min(0.35 * len(classes), 300)), layout="constrained")
    axes, rows, height = figure.subplots(), np.arange(len(classes)), 0.8 / len(columns)
    for index, (title, values) in enumerate(columns.items()):
        bars = axes.barh(
            rows - 0.4 + (index + 0.5) * height, np.clip(values, 0, 1), height, label=title
        )
        axes.bar_label(bars, [f" {value:.3f}" if value >= 0 else " not in val" for value in values])
    axes.set_yticks(rows, classes, parse_math=False)
    axes.set(xlim=(0, 1), title="AP by class at the best epoch")
    axes.invert_yaxis()
    axes.legend(loc="lower right")
    return figure
