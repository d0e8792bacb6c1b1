"""An image with its detections, at the image's own size."""

import math
import statistics
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import torch
from mmengine.structures import InstanceData
from PIL import Image, ImageDraw, ImageFont

from mmdet_ext.functional.mask_crops import MaskCrop, mask_crops_of
from mmdet_ext.models.nms import hard_nms
from mmdet_ext.viz.fonts import DEFAULT_FONT, lettering

Color = tuple[int, int, int]  # blue, green and red

COLORS: tuple[Color, ...] = (
    (255, 110, 20),
    (0, 150, 255),
    (60, 200, 40),
    (50, 40, 230),
    (220, 60, 150),
    (0, 225, 245),
    (190, 110, 255),
    (225, 215, 0),
    (40, 85, 150),
    (150, 255, 175),
    (130, 50, 20),
    (110, 125, 0),
)
SAME_OBJECT_IOU = 0.7  # two boxes that overlap more are one object, whatever their classes
MASK_OPACITY = 0.45
MIN_FONT_SIZE = 11  # pixels
SMALL_OBJECT = 3  # its longer side, in font sizes
MAX_CAPTION_SHARE = 0.1  # of the image; more would hide a crowded one
MIN_CAPTIONS = 10  # that are tried, however small the image is
JPEG_QUALITY = 90


def draw_detections(
    image: np.ndarray, detections: InstanceData, classes: Sequence[str], score_thr: float = 0.0
) -> np.ndarray:
    """Draw the box, class, score and mask of each object on a copy of its image.

    An object that was detected as several classes is drawn as the best of them. No caption covers
    another or a small object, and in a crowded image only the best detections get one.

    Args:
        image: BGR pixels (H, W, 3) of uint8.
        detections: ``bboxes`` (N, 4) in the image's pixels, ``labels`` (N,), and perhaps
            ``scores`` (N,) and ``masks`` (N, H, W), as tensors. Ground truth has no scores.
        classes: The name of each label.
        score_thr: The least score that is drawn.

    Returns:
        BGR pixels (H, W, 3).
    """
    picture = np.array(image, order="C")
    inds = _shown_inds(detections, score_thr)
    if not inds:
        return picture
    bboxes = detections.bboxes[inds].round().int().tolist()
    labels = detections.labels[inds].tolist()
    font_size = _font_size(picture, bboxes)

    if crops := mask_crops_of(detections):
        for rank, ind in enumerate(inds):
            # Objects of a single class are told apart by their colors.
            _tint(picture, crops[ind], _color(labels[rank] if len(classes) > 1 else rank))
    thickness = max(round(font_size / 8), 1)
    for (x1, y1, x2, y2), label in zip(reversed(bboxes), reversed(labels), strict=True):
        cv2.rectangle(picture, (x1, y1), (x2 - 1, y2 - 1), _color(label), thickness)

    scores = detections.scores[inds].tolist() if "scores" in detections else None
    captions = _Captions(picture)
    captions.spare_small_objects(bboxes, font_size)
    for rank, label in enumerate(labels):
        words = []
        if len(classes) > 1 or scores is None:
            name = lettering(classes[label], label)
            words.append(_word(name.text, name.font_file, font_size, _color(label)))
        if scores is not None:
            words.append(_word(f"{scores[rank]:.2f}", DEFAULT_FONT, font_size, _color(label)))
        captions.place(np.hstack(words), bboxes[rank])
        if captions.is_full and rank + 1 >= MIN_CAPTIONS:
            break
    return picture


def enlarged(
    image: np.ndarray, detections: InstanceData, min_side: int
) -> tuple[np.ndarray, InstanceData]:
    """An image and its detections, with each pixel repeated until the longer side is reached."""
    zoom = math.ceil(min_side / max(image.shape[:2]))
    if zoom == 1:
        return image, detections
    zoomed = detections.clone()
    zoomed.bboxes = zoom * detections.bboxes
    zoomed.pop("masks", None)
    if crops := mask_crops_of(detections):
        zoomed.mask_crops = [
            MaskCrop(_repeated(crop.pixels, zoom), zoom * crop.left, zoom * crop.top)
            for crop in crops
        ]
    return _repeated(image, zoom), zoomed


def save_picture(picture: np.ndarray, file: Path) -> None:
    """Write BGR pixels in the format that the file's suffix names."""
    is_jpeg = file.suffix.lower() in (".jpg", ".jpeg")
    options = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY] if is_jpeg else []
    is_encoded, encoded = cv2.imencode(file.suffix, picture, options)
    if not is_encoded:
        raise OSError(f"{file} cannot hold {picture.shape[1]}x{picture.shape[0]} pixels.")
    file.write_bytes(encoded.tobytes())


def _repeated(pixels: np.ndarray, zoom: int) -> np.ndarray:
    return pixels.repeat(zoom, axis=0).repeat(zoom, axis=1)


def _shown_inds(detections: InstanceData, score_thr: float) -> list[int]:
    """The best detection of each object, best first."""
    if "scores" not in detections:
        return list(range(len(detections)))
    scores = detections.scores.float()
    inds = torch.where(scores >= score_thr)[0]
    keep = hard_nms(detections.bboxes[inds].float(), scores[inds], SAME_OBJECT_IOU, len(inds))
    return inds[keep].tolist()


def _color(index: int) -> Color:
    return COLORS[index % len(COLORS)]


def _font_size(picture: np.ndarray, bboxes: list[list[int]]) -> int:
    """Legible when the picture fills a screen, but smaller if it would dwarf the objects."""
    img_h, img_w = picture.shape[:2]
    object_side = statistics.median(max(x2 - x1, y2 - y1) for x1, y1, x2, y2 in bboxes)
    return max(round(min(math.sqrt(img_h * img_w) / 40, object_side / 4)), MIN_FONT_SIZE)


def _tint(picture: np.ndarray, crop: MaskCrop, color: Color) -> None:
    if crop.pixels.size == 0:
        return
    region = picture[crop.window]
    blend = np.column_stack([np.eye(3) * (1 - MASK_OPACITY), np.multiply(color, MASK_OPACITY)])
    cv2.copyTo(cv2.transform(region, blend), crop.pixels.view(np.uint8), region)


@lru_cache(maxsize=64)
def _font(font_file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_file, size)


@lru_cache(maxsize=4096)
def _word(text: str, font_file: str, size: int, background: Color) -> np.ndarray:
    """Pixels (h, w, 3) of the text, whose height depends on the size alone."""
    font = _font(font_file, size)
    margin = size // 5
    width = math.ceil(font.getlength(text)) + 2 * margin
    word = Image.new("RGB", (width, round(1.25 * size)), background)
    blue, green, red = background
    is_light = 0.114 * blue + 0.587 * green + 0.299 * red > 135
    baseline = (margin, round(0.97 * size))
    ImageDraw.Draw(word).text(baseline, text, "black" if is_light else "white", font, anchor="ls")
    return np.asarray(word)


class _Captions:
    """Puts captions on a picture, each where no earlier one is."""

    def __init__(self, picture: np.ndarray) -> None:
        self.picture = picture
        self.is_taken: np.ndarray = np.zeros(picture.shape[:2], bool)
        self.area = 0

    @property
    def is_full(self) -> bool:
        return self.area > MAX_CAPTION_SHARE * self.is_taken.size

    def spare_small_objects(self, bboxes: list[list[int]], font_size: int) -> None:
        """Keep captions off the objects that one would hide."""
        for bbox in bboxes:
            x1, y1, x2, y2 = (max(side, 0) for side in bbox)
            if max(x2 - x1, y2 - y1) <= SMALL_OBJECT * font_size:
                self.is_taken[y1:y2, x1:x2] = True

    def place(self, caption: np.ndarray, bbox: list[int]) -> None:
        """Put it in the first free place: above the box, inside its top or bottom, or below it."""
        img_h, img_w = self.is_taken.shape
        caption = caption[:img_h, :img_w]
        height, width = caption.shape[:2]
        x1, y1, _, y2 = bbox
        left = min(max(x1, 0), img_w - width)
        for wanted_top in (y1 - height, y1, y2 - height, y2):
            top = min(max(wanted_top, 0), img_h - height)
            window = (slice(top, top + height), slice(left, left + width))
            if not self.is_taken[window].any():
                self.picture[window] = caption
                self.is_taken[window] = True
                self.area += height * width
                return
