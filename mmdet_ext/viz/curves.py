"""A run's losses and AP."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mmdet_ext.viz.axes import write_class, written_name

AP_TITLES = {
    "coco/bbox_mAP": "Box AP",
    "coco/bbox_mAP_50": "Box AP50",
    "coco/segm_mAP": "Mask AP",
    "coco/segm_mAP_50": "Mask AP50",
}
BARS_HEIGHT = 0.8  # of a class's bars together, in rows
MAX_CHART_INCHES = 300  # matplotlib refuses a picture that is much taller


def draw_curves(losses: Sequence[Mapping], evaluations: Sequence[Mapping]) -> Figure:
    """Plot the losses against the step, and the AP against the epoch.

    Args:
        losses: mmengine's records of training steps.
        evaluations: Its records of evaluations.

    Returns:
        A figure with the two charts side by side.
    """
    figure = Figure(figsize=(11, 4), layout="constrained")
    loss_axes, ap_axes = figure.subplots(1, 2)
    logged_keys = losses[0] if losses else ()
    loss_titles = {key: key for key in logged_keys if "loss" in key}
    _plot_records(loss_axes, losses, loss_titles, marker="")
    loss_axes.set(title="Training loss", xlabel="Step", yscale="log")
    _plot_records(ap_axes, evaluations, AP_TITLES, marker="o")
    ap_axes.set(title="AP on val", xlabel="Epoch", ylim=(0, 1))
    return figure


def draw_class_ap(
    classes: Sequence[str], class_aps: Mapping[str, Sequence[float | None]]
) -> Figure:
    """Draw each class's AP as a bar.

    Args:
        classes: The names.
        class_aps: For each title, such as "Box AP", the AP of each class. A class that val lacks
            has None, and gets no bar.

    Returns:
        The figure.
    """
    inches = 1.4 + min(0.35 * len(classes), MAX_CHART_INCHES)
    figure = Figure(figsize=(7, inches), layout="constrained")
    axes = figure.subplots()
    rows = np.arange(len(classes))
    bar_height = BARS_HEIGHT / len(class_aps)
    for index, (title, aps) in enumerate(class_aps.items()):
        centers = rows - BARS_HEIGHT / 2 + (index + 0.5) * bar_height
        bars = axes.barh(centers, [ap or 0 for ap in aps], bar_height, label=title)
        axes.bar_label(bars, [" not in val" if ap is None else f" {ap:.3f}" for ap in aps])
    axes.set_yticks(rows, [written_name(name, label) for label, name in enumerate(classes)])
    for label, text in enumerate(axes.get_yticklabels()):
        write_class(text, classes[label], label)
    axes.set(xlim=(0, 1), title="AP by class at the best epoch")
    axes.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=len(class_aps))
    return figure


def _plot_records(
    axes: Axes, records: Sequence[Mapping], titles: Mapping[str, str], marker: str
) -> None:
    axes.grid(alpha=0.3)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if not records:
        return
    steps = [record["step"] for record in records]
    shown_keys = [key for key in records[0] if key in titles]
    for key in shown_keys:
        values = [record[key] for record in records]
        axes.plot(steps, values, marker=marker, label=titles[key])
    axes.legend()
