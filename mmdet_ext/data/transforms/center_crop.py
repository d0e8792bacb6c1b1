"""CornerNet's random crop and test-time padding."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmdet.datasets import transforms as stock
from mmdet.registry import TRANSFORMS
from mmdet.structures.bbox import autocast_box_type
from mmdet.structures.mask import BitmapMasks

from mmdet_ext.registry import replaces_stock

SIZES_TRIED, CENTRES_TRIED = 10, 50
Window = tuple[np.ndarray, np.ndarray]  # the centre and the size of a crop, each (x, y)


@replaces_stock(TRANSFORMS)
class RandomCenterCropPad(stock.RandomCenterCropPad):
    """Draws the crops that stock draws, but always ends, and takes uint8 images and masks."""

    @autocast_box_type()
    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image = results["img"]
        extent = np.array(image.shape[1::-1])
        if self.test_mode:
            centre, size = extent // 2, self._padded_size(extent)
        else:
            centre, size = self._choose(results["gt_bboxes"].centers.numpy(), extent)
        low, high = _visible(centre, size, extent)
        shift = size // 2 - centre

        def paste(array: np.ndarray, fill: float | Sequence[float]) -> np.ndarray:
            canvas = np.empty((size[1], size[0], *array.shape[2:]), array.dtype)
            canvas[0] = fill if array.dtype.kind == "f" else np.round(fill)
            canvas[1:] = canvas[0]  # several times faster than a pixel at a time
            (x1, y1), (x2, y2) = low + shift, high + shift
            canvas[y1:y2, x1:x2] = array[low[1] : high[1], low[0] : high[0]]
            return canvas

        results["img"] = paste(image, self.mean)
        results["img_shape"] = results["img"].shape[:2]
        if self.test_mode:  # top, bottom, left, right of the image in the result
            results["border"] = np.stack([low + shift, high + shift], 1)[::-1].ravel().astype("f")
            return results

        kept = _holds(low, high, results["gt_bboxes"].centers.numpy())
        for key in ("gt_bboxes", "gt_bboxes_labels", "gt_ignore_flags", "gt_masks"):
            if results.get(key) is not None:
                results[key] = results[key][np.flatnonzero(kept)]
        results["gt_bboxes"].translate_(shift.tolist())
        if self.bbox_clip_border:
            results["gt_bboxes"].clip_(results["img_shape"])
        if results.get("gt_masks") is not None:
            masks = [paste(mask, 0) for mask in results["gt_masks"].to_ndarray()]
            results["gt_masks"] = BitmapMasks(masks, *results["img_shape"])
        if results.get("gt_seg_map") is not None:
            results["gt_seg_map"] = paste(results["gt_seg_map"], results.get("ignore_index", 255))
        return results

    def _padded_size(self, extent: np.ndarray) -> np.ndarray:
        mode, value = self.test_pad_mode
        if mode == "logical_or":
            return (extent | value) + self.test_pad_add_pix
        return -(-extent // value) * value

    def _choose(self, points: np.ndarray, extent: np.ndarray) -> Window:
        """A crop that holds the centre of a box, if one lies in the image."""
        margins = [self._get_border(self.border, side) for side in extent.tolist()]
        reachable = points[_holds(np.zeros(2), extent, points)]
        for _ in range(SIZES_TRIED):
            size = (np.array(self.crop_size) * np.random.choice(self.ratios)).astype(int)
            for _ in range(CENTRES_TRIED):
                limits = zip(margins, extent - margins, strict=True)
                centre = np.array([np.random.randint(low, high) for low, high in limits])
                if not len(reachable) or _holds(*_visible(centre, size, extent), reachable).any():
                    return centre, size
        # The margins keep every crop from the boxes.
        return reachable[np.random.randint(len(reachable))].astype(int), size


def _visible(centre: np.ndarray, size: np.ndarray, extent: np.ndarray) -> Window:
    """From where to where the crop shows the image."""
    return np.maximum(centre - size // 2, 0), np.minimum(centre + size // 2, extent)


def _holds(low: np.ndarray, high: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.all((points > low) & (points < high), axis=1)
