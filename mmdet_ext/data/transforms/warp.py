"""One scale, flip and shift, applied alike to an image, its boxes and its masks."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from pycocotools import mask as coco_mask

PAD_COLOR = (104, 116, 124)  # ImageNet's mean in BGR, which is zero once normalized


class Warp(NamedTuple):
    """Takes a point p of the original image to ``p * scale + shift`` in the output."""

    scale: np.ndarray  # (2,) x and y; a negative one flips
    shift: np.ndarray  # (2,)
    ori_size: np.ndarray  # (2,) the width and height of the original image
    out_size: tuple[int, int]  # those of the output

    def flipped(self) -> "Warp":
        """This warp, and then a flip from left to right."""
        mirror = np.array([-1, 1])
        shift = self.shift * mirror + [self.out_size[0], 0]
        return self._replace(scale=self.scale * mirror, shift=shift)

    def bboxes(self, bboxes: np.ndarray) -> np.ndarray:
        """Boxes (N, 4) in the output, not clipped to it."""
        corners = bboxes.reshape(-1, 2, 2) * self.scale + self.shift
        return np.hstack([corners.min(1), corners.max(1)])

    def pixels(self, img: np.ndarray, pad: Any = PAD_COLOR) -> np.ndarray:
        """The output, from the original image or from a resized copy of it."""
        scale = self.scale * self.ori_size / img.shape[1::-1]
        shift = self.shift + (scale - 1) / 2  # OpenCV counts from a pixel's center, not its corner
        matrix = np.column_stack([np.diag(scale), shift])
        return cv2.warpAffine(img, matrix, self.out_size, borderValue=pad)

    def mask(self, segmentation: list | dict) -> np.ndarray:
        """A bitmap of the output's size, from COCO polygons or an RLE."""
        if isinstance(segmentation, dict):
            if isinstance(segmentation["counts"], list):
                segmentation = coco_mask.frPyObjects(segmentation, *segmentation["size"])
            bitmap = np.ascontiguousarray(coco_mask.decode(segmentation))
            return self.pixels(bitmap, pad=0)  # OpenCV rounds the blend of 0 and 1
        polygons = [
            (np.reshape(polygon, (-1, 2)) * self.scale + self.shift).ravel().tolist()
            for polygon in segmentation
        ]
        width, height = self.out_size
        return coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(polygons, height, width)))
