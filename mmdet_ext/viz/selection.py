"""Which priors a box gets, and why."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from torch import Tensor

from mmdet_ext.functional import boxes as geometry
from mmdet_ext.functional.assign.atss import adaptive_threshold
from mmdet_ext.functional.assign.nearest import nearest_priors
from mmdet_ext.functional.dense.pyramid import Pyramid
from mmdet_ext.functional.dense.targets import Positives
from mmdet_ext.viz.detections import draw_box, show_image

COLUMNS = 3
LEVEL_COLOURS = ("yellow", "cyan", "magenta", "orange", "white", "blue", "black")


def draw_selection(
    image: np.ndarray, boxes: Tensor, chosen: Mapping[str, tuple[Pyramid, Positives]]
) -> Figure:
    """A panel for each rule, with the centres of its positives in the colour of their level."""
    rows = len(chosen) // COLUMNS + 1
    size = 5 * COLUMNS, rows * (5 * image.shape[0] / image.shape[1] + 0.4)
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(rows, COLUMNS).ravel()
    for axes, (name, (pyramid, positives)) in zip(panels, chosen.items(), strict=False):
        show_image(axes, image)
        counts = positives.box.bincount(minlength=len(boxes))
        for box, count in zip(boxes.tolist(), counts.tolist(), strict=True):
            draw_box(axes, box, "lime" if count else "red", linewidth=1 if count else 2)
        levels = pyramid.level_of(positives.prior)
        colours = [LEVEL_COLOURS[level % len(LEVEL_COLOURS)] for level in levels.tolist()]
        x, y = pyramid.priors.centres[:, positives.prior]
        axes.scatter(x, y, s=12 + 10 * levels, c=colours, edgecolors="black", linewidths=0.4)
        axes.set_title(
            f"{name}: {len(levels)} positives; boxes without: {int((counts == 0).sum())}"
        )
    for axes in panels[len(chosen) :]:
        axes.set_axis_off()
    keys = [
        Line2D(
            [],
            [],
            marker="o",
            linestyle="",
            color=colour,
            markeredgecolor="black",
            label=f"Stride {grid.stride[0]}",
        )
        for grid, colour in zip(pyramid.grids, LEVEL_COLOURS, strict=False)
    ]
    panels[-1].legend(
        handles=[*keys, Line2D([], [], color="red", label="No positive")], loc="center"
    )
    return figure


def draw_thresholds(pyramid: Pyramid, boxes: Tensor, topk: int) -> Figure:
    """For the smallest, the median and the largest box: its candidates' IoU by level."""
    sizes = boxes[:, 2:] - boxes[:, :2]
    picked = sizes.prod(1).argsort()[[0, len(boxes) // 2, -1]]
    candidates = nearest_priors(
        pyramid.priors, geometry.box_centers(geometry.to_sides(boxes[picked])), topk
    )
    sides = geometry.sides_at(pyramid.priors.boxes, candidates.prior)
    overlaps = geometry.iou(sides, boxes[picked].T[..., None])
    thresholds = adaptive_threshold(overlaps, candidates.real)[:, 0].tolist()
    levels = pyramid.level_of(candidates.prior)
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    for row, axes in enumerate(figure.subplots(1, 3)):
        real = slice(None) if candidates.real is None else candidates.real[row]
        axes.scatter(levels[row, real], overlaps[row, real], alpha=0.5, label="Candidates")
        axes.axhline(thresholds[row], color="red", label=f"ATSS's threshold, {thresholds[row]:.2f}")
        axes.set_xticks(range(len(pyramid.grids)), [str(grid.stride[0]) for grid in pyramid.grids])
        width, height = sizes[picked[row]].tolist()
        axes.set(title=f"A box of {width:.0f} x {height:.0f}", xlabel="Stride", ylabel="IoU")
        axes.legend()
    return figure
