"""CornerNet's random crop and test-time padding. Sizes and points are arrays of (x, y)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from mmdet.datasets import transforms as stock
from mmdet.registry import TRANSFORMS
from mmdet.structures.bbox import autocast_box_type
from mmdet.structures.mask import BitmapMasks

from mmdet_ext.models.overrides import log_stock_path, overridden_method
from mmdet_ext.registry import replaces_stock

MAX_SIZE_TRIES = 10
MAX_CENTER_TRIES = 50  # for each size
INSTANCE_KEYS = ("gt_bboxes", "gt_bboxes_labels", "gt_ignore_flags", "gt_masks")
STOCK_STEPS = ("_train_aug", "_test_aug", "_crop_image_and_paste", "_filter_boxes")


class _Crop(NamedTuple):
    """A window round a point of the image. It may reach past the image's edges."""

    center: np.ndarray
    size: np.ndarray
    img_size: np.ndarray

    @property
    def start(self) -> np.ndarray:
        """The first pixel of the image that it shows."""
        return np.maximum(self.center - self.size // 2, 0)

    @property
    def end(self) -> np.ndarray:
        return np.minimum(self.center + self.size // 2, self.img_size)

    @property
    def shift(self) -> np.ndarray:
        """From the image's pixels to the crop's."""
        return self.size // 2 - self.center

    def shows(self, points: np.ndarray) -> np.ndarray:
        return _are_inside(points, self.start, self.end)

    def border(self) -> np.ndarray:
        """Where the image lies in the crop, in stock's order."""
        left, top = self.start + self.shift
        right, bottom = self.end + self.shift
        return np.array([top, bottom, left, right], np.float32)

    def cut(self, array: np.ndarray, fill: float | Sequence[float]) -> np.ndarray:
        """The crop of an image or a mask, with ``fill`` past its edges."""
        width, height = self.size
        cropped = np.empty((height, width, *array.shape[2:]), array.dtype)
        cropped[0] = fill if array.dtype.kind == "f" else np.round(fill)
        cropped[1:] = cropped[0]  # several times faster than a pixel at a time
        x1, y1 = self.start
        x2, y2 = self.end
        dx, dy = self.shift
        cropped[y1 + dy : y2 + dy, x1 + dx : x2 + dx] = array[y1:y2, x1:x2]
        return cropped


@replaces_stock(TRANSFORMS)
class RandomCenterCropPad(stock.RandomCenterCropPad):
    """Draws the crops that stock draws, but always ends, and takes uint8 images and masks.

    The constructor, with all its arguments, is that of mmdet's ``RandomCenterCropPad``. If a
    subclass overrides one of stock's steps, stock's ``transform`` runs, which calls it.
    """

    @autocast_box_type()
    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        """Crop at random in training; in ``test_mode``, pad round the image.

        Args:
            results: ``img`` (H, W, 3). In training also ``gt_bboxes``, and any of
                ``gt_bboxes_labels``, ``gt_ignore_flags``, ``gt_masks`` and ``gt_seg_map``.

        Returns:
            The same dict, with ``img_shape``. In training, an object is kept if its center is in
            the crop. In ``test_mode``, ``border`` is the image's top, bottom, left and right.
        """
        if cause := overridden_method(self, stock.RandomCenterCropPad, STOCK_STEPS):
            log_stock_path(self, "its work", cause)
            return super().transform(results)
        img_h, img_w = results["img"].shape[:2]
        img_size = np.array([img_w, img_h])
        if self.test_mode:
            crop = _Crop(img_size // 2, self._padded_size(img_size), img_size)
            results["border"] = crop.border()
        else:
            crop = self._random_crop(results["gt_bboxes"].centers.numpy(), img_size)
        results["img"] = crop.cut(results["img"], self.mean)
        results["img_shape"] = results["img"].shape[:2]
        if not self.test_mode:
            self._crop_annotations(results, crop)
        return results

    def _padded_size(self, img_size: np.ndarray) -> np.ndarray:
        mode, value = self.test_pad_mode
        if mode == "logical_or":
            return (img_size | value) + self.test_pad_add_pix
        return np.ceil(img_size / value).astype(int) * value

    def _random_crop(self, gt_centers: np.ndarray, img_size: np.ndarray) -> _Crop:
        """A crop that shows the center of a box, if one lies in the image."""
        img_w, img_h = img_size.tolist()
        border_w = self._get_border(self.border, img_w)
        border_h = self._get_border(self.border, img_h)
        gt_centers = gt_centers[_are_inside(gt_centers, np.zeros(2), img_size)]
        for _ in range(MAX_SIZE_TRIES):
            size = (np.array(self.crop_size) * np.random.choice(self.ratios)).astype(int)
            for _ in range(MAX_CENTER_TRIES):
                x = np.random.randint(border_w, img_w - border_w)
                y = np.random.randint(border_h, img_h - border_h)
                crop = _Crop(np.array([x, y]), size, img_size)
                if len(gt_centers) == 0 or crop.shows(gt_centers).any():
                    return crop
        # The border keeps every crop from the boxes, so center this one on a box.
        center = gt_centers[np.random.randint(len(gt_centers))]
        return _Crop(center.astype(int), size, img_size)

    def _crop_annotations(self, results: dict[str, Any], crop: _Crop) -> None:
        keep = np.flatnonzero(crop.shows(results["gt_bboxes"].centers.numpy()))
        for key in INSTANCE_KEYS:
            if results.get(key) is not None:
                results[key] = results[key][keep]
        results["gt_bboxes"].translate_(crop.shift.tolist())
        if self.bbox_clip_border:
            results["gt_bboxes"].clip_(results["img_shape"])
        if results.get("gt_masks") is not None:
            masks = [crop.cut(mask, 0) for mask in results["gt_masks"].to_ndarray()]
            height, width = results["img_shape"]
            results["gt_masks"] = BitmapMasks(masks, height, width)
        if results.get("gt_seg_map") is not None:
            ignore_index = results.get("ignore_index", 255)
            results["gt_seg_map"] = crop.cut(results["gt_seg_map"], ignore_index)


def _are_inside(points: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    return np.all((points > start) & (points < end), axis=1)
