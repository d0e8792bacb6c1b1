"""An image with its detections."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from mmengine.structures import InstanceData

INCHES = 6
NUM_COLORS = 10  # in matplotlib's cycle
MAX_CAPTIONS = 30  # for the best detections; more would hide a crowded image
CAPTION_HEIGHT = 0.04  # as a share of the image's width, by which the figure is scaled


def show_image(axes: Axes, image: np.ndarray) -> None:
    """Fill the axes with an RGB image, so that pixel (0, 0) spans 0 to 1 as boxes have it."""
    height, width = image.shape[:2]
    axes.imshow(image, extent=(0, width, height, 0))
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()


def draw_box(axes: Axes, box: Sequence[float], color: str, **style: object) -> None:
    """Outline x1, y1, x2, y2. ``style`` takes the properties of matplotlib's ``Rectangle``."""
    x1, y1, x2, y2 = box
    patch = Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, edgecolor=color)
    patch.update(style)
    axes.add_patch(patch)


def _color(index: int) -> str:
    return f"C{index % NUM_COLORS}"


def draw_detections(
    image: np.ndarray, detections: InstanceData, classes: Sequence[str], score_thr: float = 0.3
) -> Figure:
    """Draw the box, class, score and mask of each detection on its image.

    Args:
        image: RGB pixels (H, W, 3).
        detections: ``bboxes`` (N, 4), ``scores`` (N,), ``labels`` (N,) and perhaps ``masks``
            (N, H, W), in the image's pixels.
        classes: The name of each label.
        score_thr: The least score that is drawn.

    Returns:
        A matplotlib figure, which ``savefig`` writes to a file.
    """
    height, width = image.shape[:2]
    figure = Figure(figsize=(INCHES, INCHES * height / width))
    axes = figure.add_axes((0, 0, 1, 1))
    show_image(axes, image)
    shown = detections[detections.scores >= score_thr]
    if "masks" in shown:
        tint = np.zeros((height, width, 4))
        for ind, mask in enumerate(shown.masks):
            tint[mask.cpu().numpy()] = to_rgba(_color(ind), alpha=0.45)
        axes.imshow(tint, extent=(0, width, height, 0))

    shown = shown[shown.scores.argsort(descending=True)]
    rows = zip(shown.bboxes.tolist(), shown.labels.tolist(), shown.scores.tolist(), strict=True)
    for rank, (bbox, label, score) in enumerate(rows):
        draw_box(axes, bbox, _color(label), linewidth=1.5)
        if rank >= MAX_CAPTIONS:
            continue
        left, top = bbox[:2]
        fits_above = top > CAPTION_HEIGHT * width
        axes.text(
            left,
            top,
            f"{classes[label]} {score:.2f}" if len(classes) > 1 else f"{score:.2f}",
            color="white",
            size=8,
            verticalalignment="bottom" if fits_above else "top",
            parse_math=False,
            bbox=dict(facecolor=_color(label), linewidth=0, pad=0.5),
        )
    return figure
