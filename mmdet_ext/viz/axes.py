"""Images, boxes and class names on matplotlib's axes."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Rectangle
from matplotlib.text import Text

from mmdet_ext.viz.fonts import lettering

INCHES = 6  # the width of a figure of one image
MAX_NAME_LENGTH = 32


def show_image(axes: Axes, image: np.ndarray, size: tuple[int, int] | None = None) -> None:
    """Fill the axes with an RGB image, so that pixel (0, 0) spans 0 to 1 as boxes have it.

    For an image that was shrunk, ``size`` is the width and height to which the boxes refer.
    """
    width, height = size or image.shape[1::-1]
    axes.imshow(image, extent=(0, width, height, 0))
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()


def draw_box(axes: Axes, box: Sequence[float], color: str, **style: object) -> None:
    """Outline x1, y1, x2, y2. ``style`` takes the properties of matplotlib's ``Rectangle``."""
    x1, y1, x2, y2 = box
    patch = Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, edgecolor=color)
    patch.update(style)
    axes.add_patch(patch)


def written_name(name: str, label: int) -> str:
    """A class as a chart names it."""
    text = lettering(name, label).text
    return text if len(text) <= MAX_NAME_LENGTH else f"{text[: MAX_NAME_LENGTH - 3]}..."


def write_class(text: Text, name: str, label: int, after: str = "") -> None:
    """Set a text to a class's name, in a font that has its letters and never as a formula."""
    font = FontProperties(fname=lettering(name, label).font_file, size=text.get_fontsize())
    text.set(text=written_name(name, label) + after, fontproperties=font, parse_math=False)
