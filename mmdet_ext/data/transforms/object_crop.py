"""Training crops of a fixed size, cut where the objects are."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS
from mmdet.structures.bbox import HorizontalBoxes
from mmdet.structures.mask import BitmapMasks

from mmdet_ext.data.transforms.camera import degraded
from mmdet_ext.data.transforms.warp import Warp

MIN_VISIBLE = 0.4  # an object with less of its box in the crop becomes an ignore region
MIN_IGNORED = 0.05  # and with less than this, background
OBJECT_PLACE = (0.15, 0.85)  # where in a crop the chosen object's center may lie
MOSAIC_CENTER = (0.35, 0.65)  # where a mosaic's four tiles may meet
MOSAIC_POOL = 64  # the recent images from which a mosaic's other tiles come
MOSAIC_POOL_BYTES = 256e6  # fewer are kept of large ones


class _Source(NamedTuple):
    """A loaded image and its N objects."""

    img: np.ndarray
    ori_size: np.ndarray  # (2,) the width and height to which the boxes and masks refer
    bboxes: np.ndarray  # (N, 4)
    labels: np.ndarray  # (N,)
    is_crowd: np.ndarray  # (N,)
    instances: list[dict]


@TRANSFORMS.register_module(force=True)
class RandomObjectCrop(BaseTransform):
    """Scales, flips and crops an image in one warp, most often round one of its objects.

    It follows the image's loader, and reads the data set's ``instances`` in place of
    ``LoadAnnotations``, so that only the masks in the crop are ever drawn. It sets ``img``,
    ``img_shape``, ``gt_bboxes``, ``gt_bboxes_labels``, ``gt_ignore_flags`` and ``gt_masks``.

    Args:
        image_size: The longer side, in pixels, of the whole image at the scale of prediction.
        crop_size: The side of the square crop.
        scale_jitter: The scale varies by up to this factor, up and down.
        stretch: The width grows and the height shrinks by up to this factor, or the reverse.
        object_prob: The share of crops that are cut round an object. The rest lie anywhere.
        class_counts: The objects of each class. Given these, rare classes are chosen more often.
        flip_prob: The share of crops that are flipped from left to right.
        mosaic_prob: The share that are made of four tiles: one of this image, and three of
            recent ones.
        color_jitter: The brightness varies by up to this share, the saturation by twice as much,
            and each channel by half as much.
        with_mask: Also give the objects' masks.
        degrade_prob: The share of crops that are blurred, and likewise of those that get haze and
            of those that get noise.
    """

    def __init__(
        self,
        image_size: int,
        crop_size: int,
        scale_jitter: float = 1.4,
        stretch: float = 1.1,
        object_prob: float = 0.9,
        class_counts: Sequence[int] | None = None,
        flip_prob: float = 0.0,
        mosaic_prob: float = 0.0,
        color_jitter: float = 0.2,
        with_mask: bool = False,
        degrade_prob: float = 0.0,
    ) -> None:
        self.image_size = image_size
        self.crop_size = crop_size
        self.scale_jitter = scale_jitter
        self.stretch = stretch
        self.object_prob = object_prob
        self.class_counts = None if class_counts is None else np.maximum(class_counts, 1)
        self.flip_prob = flip_prob
        self.mosaic_prob = mosaic_prob
        self.color_jitter = color_jitter
        self.with_mask = with_mask
        self.degrade_prob = degrade_prob
        self._recent: deque[_Source] = deque(maxlen=MOSAIC_POOL)
        self._is_plain = torch.tensor(False).share_memory_()  # so that loader workers see it too

    def make_plain(self) -> None:
        """From now on, flip nothing and make no mosaics."""
        self._is_plain.fill_(True)

    def transform(self, results: dict) -> dict:
        side = self.crop_size
        img = np.empty((side, side, 3), np.uint8)
        bboxes, labels, ignore_flags, masks = [], [], [], []
        for source, (x1, y1, x2, y2) in self._tiles(_read_source(results)):
            warp = self._random_warp(source, (x2 - x1, y2 - y1))
            img[y1:y2, x1:x2] = cv2.transform(warp.pixels(source.img), self._random_colors())

            whole = warp.bboxes(source.bboxes)
            clipped = whole.clip(0, warp.out_size * 2)
            visible = _areas(clipped) / np.maximum(_areas(whole), np.finfo(float).tiny)
            # However little of a crowd is in view, it is no background.
            keep = visible > np.where(source.is_crowd, 0, MIN_IGNORED)
            bboxes.append(clipped[keep] + [x1, y1, x1, y1])
            labels.append(source.labels[keep])
            ignore_flags.append((source.is_crowd | (visible < MIN_VISIBLE))[keep])
            if self.with_mask:
                tile_masks = np.zeros((keep.sum(), side, side), np.uint8)
                for mask, index in zip(tile_masks, keep.nonzero()[0], strict=True):
                    mask[y1:y2, x1:x2] = warp.mask(source.instances[index]["mask"])
                masks.append(tile_masks)
        if self.degrade_prob:
            img = degraded(img, self.degrade_prob)

        results.update(
            img=img,
            img_shape=(side, side),
            gt_bboxes=HorizontalBoxes(np.concatenate(bboxes, dtype=np.float32)),
            gt_bboxes_labels=np.concatenate(labels),
            gt_ignore_flags=np.concatenate(ignore_flags),
        )
        if self.with_mask:
            results["gt_masks"] = BitmapMasks(np.concatenate(masks), side, side)
        return results

    def _tiles(self, source: _Source) -> list[tuple[_Source, tuple[int, int, int, int]]]:
        """The images that make up the crop, each with the box that it fills."""
        side = self.crop_size
        while sum(recent.img.nbytes for recent in self._recent) > MOSAIC_POOL_BYTES:
            self._recent.popleft()
        self._recent.append(source)
        if not self._happens(self.mosaic_prob):
            return [(source, (0, 0, side, side))]
        x, y = (round(side * share) for share in np.random.uniform(*MOSAIC_CENTER, 2))
        boxes = [(0, 0, x, y), (x, 0, side, y), (0, y, x, side), (x, y, side, side)]
        others = [self._recent[index] for index in np.random.randint(len(self._recent), size=3)]
        return list(zip([source, *others], boxes, strict=True))

    def _random_warp(self, source: _Source, out_size: tuple[int, int]) -> Warp:
        jitter = self.scale_jitter ** np.random.uniform(-1, 1)
        stretch = self.stretch ** (np.random.uniform(-1, 1) * np.array([1, -1]))
        scale = jitter * stretch * self.image_size / source.ori_size.max()
        slack = source.ori_size * scale - out_size  # negative where the image is the smaller
        candidates = np.flatnonzero(~source.is_crowd)
        if len(candidates) and np.random.random() < self.object_prob:
            bbox = source.bboxes[self._choose_object(candidates, source.labels[candidates])]
            center = (bbox[:2] + bbox[2:]) / 2 * scale
            start = center - np.random.uniform(*OBJECT_PLACE, 2) * out_size
            start = start.clip(np.minimum(slack, 0), np.maximum(slack, 0))
        else:
            start = np.random.random(2) * slack
        warp = Warp(scale, -start, source.ori_size, out_size)
        return warp.flipped() if self._happens(self.flip_prob) else warp

    def _happens(self, prob: float) -> bool:
        return not self._is_plain and np.random.random() < prob

    def _random_colors(self) -> np.ndarray:
        """A matrix (3, 3) that changes the brightness, the saturation and the white balance."""
        jitter = self.color_jitter
        brightness = 1 + np.random.uniform(-jitter, jitter)
        saturation = 1 + 2 * np.random.uniform(-jitter, jitter)
        gains = 1 + np.random.uniform(-jitter, jitter, 3) / 2
        gray = np.full((3, 3), 1 / 3)
        return brightness * np.diag(gains) @ (gray + saturation * (np.eye(3) - gray))

    def _choose_object(self, candidates: np.ndarray, labels: np.ndarray) -> int:
        if self.class_counts is None:
            return np.random.choice(candidates)
        weights = self.class_counts[labels] ** -0.5
        return np.random.choice(candidates, p=weights / weights.sum())


def _read_source(results: dict) -> _Source:
    instances = results["instances"]
    return _Source(
        img=results["img"],
        ori_size=np.array(results["ori_shape"][::-1]),
        bboxes=np.array([one["bbox"] for one in instances], float).reshape(-1, 4),
        labels=np.array([one["bbox_label"] for one in instances], np.int64),
        is_crowd=np.array([one["ignore_flag"] for one in instances], bool),
        instances=instances,
    )


def _areas(bboxes: np.ndarray) -> np.ndarray:
    return (bboxes[:, 2:] - bboxes[:, :2]).prod(1)
