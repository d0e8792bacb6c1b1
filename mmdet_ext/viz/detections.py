"""An image with its detections."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from mmengine.structures import InstanceData

INCHES = 6
CAPTIONS = 30  # the best detections; more would hide a crowded image


def show_image(axes: Axes, image: np.ndarray) -> None:
    """Fill the axes with an RGB image, so that pixel (0, 0) spans 0 to 1 as boxes have it."""
    height, width = image.shape[:2]
    axes.imshow(image, extent=(0, width, height, 0))
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()


def draw_box(axes: Axes, box: Sequence[float], colour: str, **style: object) -> None:
    x1, y1, x2, y2 = box
    patch = Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, edgecolor=colour)
    patch.update(style)
    axes.add_patch(patch)


def draw_detections(
    image: np.ndarray, detections: InstanceData, classes: Sequence[str], score_thr: float = 0.3
) -> Figure:
    """An RGB image with the box, class, score and mask of detections above ``score_thr``."""
    height, width = image.shape[:2]
    figure = Figure(figsize=(INCHES, INCHES * height / width))
    axes = figure.add_axes((0, 0, 1, 1))
    show_image(axes, image)
    shown = detections[detections.scores >= score_thr]
    if "masks" in shown:
        tint = np.zeros((height, width, 4))
        for number, mask in enumerate(shown.masks):
            tint[mask.cpu().numpy()] = to_rgba(f"C{number % 10}", 0.45)
        axes.imshow(tint, extent=(0, width, height, 0))
    shown = shown[shown.scores.argsort(descending=True)]
    rows = zip(shown.bboxes.tolist(), shown.labels.tolist(), shown.scores.tolist(), strict=True)
    for rank, (box, label, score) in enumerate(rows):
        colour = f"C{label % 10}"
        draw_box(axes, box, colour, linewidth=1.5)
        if rank < CAPTIONS:
            axes.text(
                box[0],
                box[1],
                f"{classes[label]} {score:.2f}" if len(classes) > 1 else f"{score:.2f}",
                color="white",
                size=8,
                va="bottom" if box[1] > 0.04 * width else "top",
                parse_math=False,
                bbox=dict(facecolor=colour, linewidth=0, pad=0.5),
            )
    return figure
