"""Which priors a box gets, and why."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from torch import Tensor

from mmdet_ext.functional.assign.atss import adaptive_threshold, find_candidates
from mmdet_ext.functional.boxes import box_area
from mmdet_ext.functional.dense.pyramid import Pyramid
from mmdet_ext.functional.dense.targets import Targets
from mmdet_ext.viz.axes import draw_box, show_image

NUM_COLUMNS = 3
PANEL_INCHES = 5
LEVEL_COLORS = ("yellow", "cyan", "magenta", "orange", "white", "blue", "black")


def draw_selection(image: np.ndarray, gt_bboxes: Tensor, by_rule: Mapping[str, Targets]) -> Figure:
    """A panel for each rule, with the centers of its positives in the color of their level."""
    num_rows = len(by_rule) // NUM_COLUMNS + 1  # the last panel holds the legend
    panel_height = PANEL_INCHES * image.shape[0] / image.shape[1] + 0.4
    size = (PANEL_INCHES * NUM_COLUMNS, num_rows * panel_height)
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(num_rows, NUM_COLUMNS).ravel()
    for axes, (name, targets) in zip(panels, by_rule.items(), strict=False):
        show_image(axes, image)
        _draw_positives(axes, name, gt_bboxes, targets)
    for axes in panels[len(by_rule) :]:
        axes.set_axis_off()

    dot = dict(marker="o", linestyle="", markeredgecolor="black")
    legend = [
        Line2D([], [], color=color, label=f"Stride {grid.stride[0]}", **dot)  # type: ignore[arg-type]
        for grid, color in zip(targets.pyramid.grids, LEVEL_COLORS, strict=False)
    ]
    legend.append(Line2D([], [], color="red", label="No positive"))
    panels[-1].legend(handles=legend, loc="center")
    return figure


def _draw_positives(axes: Axes, rule_name: str, gt_bboxes: Tensor, targets: Targets) -> None:
    pos = targets.positives
    counts = pos.gt_inds.bincount(minlength=len(gt_bboxes)).tolist()
    for bbox, count in zip(gt_bboxes.tolist(), counts, strict=True):
        draw_box(axes, bbox, "lime" if count else "red", linewidth=1 if count else 2)
    colors = [LEVEL_COLORS[level % len(LEVEL_COLORS)] for level in pos.level_inds.tolist()]
    x, y = targets.pyramid.priors.centers[:, pos.prior_inds]
    axes.scatter(x, y, s=12 + 10 * pos.level_inds, c=colors, edgecolors="black", linewidths=0.4)
    axes.set_title(f"{rule_name}: {len(colors)} positives; boxes without: {counts.count(0)}")


def draw_thresholds(pyramid: Pyramid, gt_bboxes: Tensor, topk: int) -> Figure:
    """For the smallest, the median and the largest box: its candidates' IoU by level."""
    by_area = box_area(gt_bboxes.T).argsort()
    shown = gt_bboxes[by_area[[0, len(gt_bboxes) // 2, -1]]]
    candidates = find_candidates(pyramid.priors, shown, topk)
    exists = candidates.nearest.exists
    thresholds = adaptive_threshold(candidates.overlaps, exists)[:, 0].tolist()
    level_inds = pyramid.level_of(candidates.nearest.prior_inds)

    figure = Figure(figsize=(12, 3.6), layout="constrained")
    for row, axes in enumerate(figure.subplots(1, len(shown))):
        columns = slice(None) if exists is None else exists[row]
        overlaps = candidates.overlaps[row, columns]
        axes.scatter(level_inds[row, columns], overlaps, alpha=0.5, label="Candidates")
        axes.axhline(thresholds[row], color="red", label=f"ATSS's threshold, {thresholds[row]:.2f}")
        axes.set_xticks(range(pyramid.num_levels), [str(grid.stride[0]) for grid in pyramid.grids])
        x1, y1, x2, y2 = shown[row].tolist()
        axes.set(title=f"A box of {x2 - x1:.0f} x {y2 - y1:.0f}", xlabel="Stride", ylabel="IoU")
        axes.legend()
    return figure
