"""The pictures of an evaluation: its curves, its confusions and its worst images."""

from collections.abc import Sequence

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from mmdet_ext.evaluation.at_threshold import ImageErrors
from mmdet_ext.evaluation.average_precision import RECALLS
from mmdet_ext.evaluation.report import Evaluation
from mmdet_ext.viz.axes import INCHES, draw_box, show_image, write_class, written_name

MAX_NAMED_CURVES = 10  # matplotlib's colors; with more classes, the weakest get them
MAX_MATRIX_CLASSES = 30  # with more, those with the most errors are shown
MAX_CAPTIONS = 15  # on a side of a worst image
MAX_SHOWN_SIDE = 1600  # pixels
RIGHT, WRONG, CROWD = "lime", "red", "silver"


def draw_pr_curves(evaluation: Evaluation) -> Figure:
    """Each class's precision against its recall, and beside it F1 against the score."""
    figure = Figure(figsize=(13, 4.8), layout="constrained")
    pr_axes, score_axes = figure.subplots(1, 2)
    classes = evaluation.classes
    labels = [label for label, figures in enumerate(classes) if figures.pr_curve]
    named = sorted(labels, key=lambda label: classes[label].ap50 or 0)[:MAX_NAMED_CURVES][::-1]
    for label in set(labels) - set(named):
        pr_axes.plot(RECALLS, classes[label].pr_curve, color="lightgray", linewidth=0.7)
    lines = [pr_axes.plot(RECALLS, classes[label].pr_curve)[0] for label in named]
    title = "AP50" if len(named) == len(labels) else "The lowest AP50"
    legend = pr_axes.legend(
        lines, ["?"] * len(lines), title=title, loc="upper left", bbox_to_anchor=(1, 1)
    )
    for text, label in zip(legend.get_texts(), named, strict=True):
        write_class(text, classes[label].name, label, after=f" {classes[label].ap50:.3f}")
    pr_axes.set(title="Boxes at an IoU of 0.5", xlabel="Recall", ylabel="Precision")

    points = evaluation.by_score
    scores = [point.score for point in points]
    # Above the highest score there is no detection, and so no precision.
    precisions = [point.precision if point.recall else np.nan for point in points]
    score_axes.plot(scores, precisions, label="Precision")
    score_axes.plot(scores, [point.recall for point in points], label="Recall")
    score_axes.plot(scores, [point.f1 for point in points], label="F1", color="black")
    best = evaluation.best
    score_axes.axvline(best.score, color="gray", linestyle="--")
    score_axes.set(title=f"The best F1 is {best.f1:.3f}, at {best.score:g}", xlabel="Least score")
    score_axes.legend()
    for axes in (pr_axes, score_axes):
        axes.set(xlim=(0, 1), ylim=(0, 1.02))
        axes.grid(alpha=0.3)
    return figure


def draw_confusion(evaluation: Evaluation) -> Figure:
    """The confusion matrix, with each cell shaded by its share of its row."""
    matrix = np.array(evaluation.confusion)
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    num_classes = len(evaluation.classes)
    num_errors = matrix.sum(axis=0) + matrix.sum(axis=1) - 2 * matrix.diagonal()
    labels = sorted(np.argsort(-num_errors[:-1], kind="stable")[:MAX_MATRIX_CLASSES].tolist())
    cells = np.ix_([*labels, num_classes], [*labels, num_classes])

    inches = 4 + 0.35 * len(labels)
    figure = Figure(figsize=(inches, inches), layout="constrained")
    axes = figure.subplots()
    axes.imshow(shares[cells], cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(matrix[cells]):
        if count:
            color = "white" if shares[cells][row, column] > 0.5 else "black"
            axes.text(column, row, str(count), color=color, size=9, ha="center", va="center")
    ticks = range(len(labels) + 1)
    names = [written_name(evaluation.classes[label].name, label) for label in labels]
    axes.set_xticks(ticks, [*names, "(missed)"], rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(ticks, [*names, "(no object)"])
    for texts in (axes.get_xticklabels(), axes.get_yticklabels()):
        for text, label in zip(texts, labels, strict=False):
            write_class(text, evaluation.classes[label].name, label)
    title = f"At a score of {evaluation.best.score:g}"
    if len(labels) < num_classes:
        title += f": the {len(labels)} of {num_classes} classes with the most errors"
    axes.set(title=title, xlabel="Predicted", ylabel="True")
    return figure


def draw_errors(image: np.ndarray, errors: ImageErrors, classes: Sequence[str]) -> Figure:
    """An RGB image's objects beside its detections. Errors are red, and have captions."""
    height, width = image.shape[:2]
    scale = MAX_SHOWN_SIDE / max(height, width)
    if scale < 1:
        shown_size = (max(round(width * scale), 1), max(round(height * scale), 1))
        image = cv2.resize(image, shown_size, interpolation=cv2.INTER_AREA)
    inches = (2 * INCHES, INCHES * np.clip(height / width, 0.2, 1.5) + 0.4)
    figure = Figure(figsize=inches, layout="constrained")
    truth_axes, pred_axes = figure.subplots(1, 2)
    for axes in (truth_axes, pred_axes):
        show_image(axes, image, (width, height))

    truth = errors.truth
    is_found = ~truth.crowd & ~errors.is_missed
    _draw_boxes(truth_axes, truth.bboxes[truth.crowd], CROWD)
    _draw_boxes(truth_axes, truth.bboxes[is_found], RIGHT)
    _draw_boxes(truth_axes, truth.bboxes[errors.is_missed], WRONG)
    for ind in np.flatnonzero(errors.is_missed)[:MAX_CAPTIONS]:
        label = int(truth.labels[ind])
        write_class(_caption(truth_axes, truth.bboxes[ind]), classes[label], label)
    truth_axes.set_title(f"Truth: {is_found.sum()} found, {errors.is_missed.sum()} missed (red)")

    dets = errors.matches
    _draw_boxes(pred_axes, dets.bboxes[errors.is_true], RIGHT)
    _draw_boxes(pred_axes, dets.bboxes[errors.is_false], WRONG)
    for ind in np.flatnonzero(errors.is_false)[:MAX_CAPTIONS][::-1]:  # the best lies on top
        label = int(dets.labels[ind])
        caption = _caption(pred_axes, dets.bboxes[ind])
        write_class(caption, classes[label], label, after=f" {dets.scores[ind]:.2f}")
    num_false = errors.is_false.sum()
    pred_axes.set_title(f"Prediction: {errors.is_true.sum()} right, {num_false} false (red)")
    return figure


def _draw_boxes(axes: Axes, bboxes: np.ndarray, color: str) -> None:
    for bbox in bboxes.tolist():
        draw_box(axes, bbox, color, linewidth=1.3, in_layout=False)


def _caption(axes: Axes, bbox: np.ndarray) -> Text:
    """An empty caption on a box's top left corner, which stays inside the image."""
    left, top = bbox[:2].tolist()
    width = axes.get_xlim()[1]
    is_far_right = left > 0.85 * width
    return axes.text(
        float(bbox[2]) if is_far_right else left,
        top,
        "",
        color="white",
        size=8,
        ha="right" if is_far_right else "left",
        va="bottom" if top > 0.03 * width else "top",
        bbox=dict(facecolor=WRONG, alpha=0.8, linewidth=0, pad=0.5),
        in_layout=False,
    )
