"""From a file, an array or a PIL image to the pixels that mmdet's pipelines start from."""

from typing import NamedTuple

import cv2
import numpy as np
import PIL.Image

from mmdet_ext.data.images import DARK_16_BIT, decode_image
from mmdet_ext.data.records import DataError

TO_BGR = {1: cv2.COLOR_GRAY2BGR, 4: cv2.COLOR_BGRA2BGR}  # by the number of channels


class LoadedImage(NamedTuple):
    pixels: np.ndarray  # empty if the file could not be read
    path: str | None = None
    error: str | None = None
    frame: int | None = None  # of a video, from 0


def read_bgr(path: str) -> np.ndarray:
    """A file's pixels (H, W, 3) of uint8, as training loads them."""
    _, pixels = decode_image(path)
    return array_to_bgr(pixels, path)


def has_more_frames(path: str) -> bool:
    """Whether a readable image file is an animation, or has several pages."""
    with PIL.Image.open(path) as image:
        # A camera's JPEG may hold a preview or a depth map as a second frame.
        return getattr(image, "is_animated", False) and image.format != "MPO"


def pil_to_bgr(image: PIL.Image.Image) -> np.ndarray:
    """Its pixels (H, W, 3) of uint8. They are not turned by EXIF, so that boxes fit the image."""
    if image.mode.startswith("I;16"):
        return array_to_bgr(np.asarray(image).astype(np.uint16), "The PIL image")
    if image.mode in ("I", "F"):
        raise DataError(f"A PIL image of mode {image.mode} has no fixed range. Convert it to RGB.")
    return cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR)


def array_to_bgr(pixels: np.ndarray, name: str = "The array") -> np.ndarray:
    """Pixels (H, W, 3) of uint8, from gray, BGR or BGRA ones of 8 or 16 bits."""
    num_channels = pixels.shape[2] if pixels.ndim == 3 else 1
    if pixels.ndim not in (2, 3) or num_channels not in (1, 3, 4) or pixels.size == 0:
        raise DataError(
            f"{name} has the shape {pixels.shape}, but an image has (height, width, 3), "
            "in BGR order."
        )
    if pixels.dtype == np.uint16:
        brightest = pixels.max()
        if brightest < DARK_16_BIT:
            raise DataError(
                f"{name} has 16 bits but reaches only {brightest}, and so would be nearly black; "
                "stretch it to 8 or 16 bits."
            )
        pixels = (pixels >> 8).astype(np.uint8)
    if pixels.dtype != np.uint8:
        raise DataError(f"{name} holds {pixels.dtype}, but an image holds uint8, from 0 to 255.")
    pixels = np.ascontiguousarray(pixels)
    return pixels if num_channels == 3 else cv2.cvtColor(pixels, TO_BGR[num_channels])
