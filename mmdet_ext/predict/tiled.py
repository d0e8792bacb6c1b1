"""Predicting a large image in tiles, and the rule that says when to."""

import math
from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from mmengine.structures import InstanceData
from torch import Tensor

from mmdet_ext.functional import tiles
from mmdet_ext.functional.detections import Detections
from mmdet_ext.functional.mask_crops import MaskCrop, join_crops, mask_crops_of
from mmdet_ext.predict.images import LoadedImage
from mmdet_ext.predict.options import NO_TILES
from mmdet_ext.predict.training_size import TrainingSize
from mmdet_ext.predict.whole import WholeImages, at_least

FRAMES_BETWEEN_TRIALS = 30  # of a video, once tiles have shown no more than the whole frame
SHARED_WEIGHT = 1.5  # tiles that find the same objects and a few false ones must not win


class _View(NamedTuple):
    """What was found in a window, on the CPU and in the whole image's pixels."""

    window: Tensor
    dets: Detections
    mask_crops: list[MaskCrop]  # empty if the model has no masks

    @classmethod
    def of(cls, found: InstanceData, window: Tensor) -> "_View":
        bboxes = found.bboxes.float().cpu() + window[:2].repeat(2)
        dets = Detections(bboxes, found.scores.float().cpu(), found.labels.cpu())
        left, top = window[:2].tolist()
        return cls(window, dets, [crop.moved(left, top) for crop in mask_crops_of(found)])

    def without(self, is_dropped: Tensor) -> "_View":
        is_kept = ~is_dropped
        mask_crops = list(compress(self.mask_crops, is_kept.tolist()))
        return _View(self.window, self.dets.select(is_kept), mask_crops)


class Tiler:
    """Predicts images again in tiles where that is called for.

    Args:
        whole_images: Predicts the tiles.
        training_size: Says which images are large, and what size a tile has.
        sure_score: The model's own threshold.
        tile: The longer side of the tiles of every larger image; ``NO_TILES``; or None to go by
            the rule.
        batch_size: How many tiles are predicted at once.
    """

    def __init__(
        self,
        whole_images: WholeImages,
        training_size: TrainingSize,
        sure_score: float,
        tile: int | None,
        batch_size: int,
    ) -> None:
        self.whole_images = whole_images
        self.training_size = training_size
        self.sure_score = sure_score
        self.tile = tile
        self.batch_size = batch_size
        self._next_tiled_frame = 0
        self._needs_tiles = False  # by the last frame that had a sure detection

    def is_large(self, pixels: np.ndarray) -> bool:
        longer_side = max(pixels.shape[:2])
        if self.tile is None:
            return self.training_size.is_much_below(longer_side)
        return self.tile != NO_TILES and longer_side > self.tile

    def __call__(self, image: LoadedImage, score: float) -> InstanceData:
        """A large image's detections. If they come from tiles, masks are in ``mask_crops``."""
        # The rule needs unsure detections too, whatever score the user asks for.
        min_score = min(score, self.sure_score / 2)
        (whole,) = self.whole_images([image.pixels], min_score)
        if image.frame is not None and image.frame < self._next_tiled_frame:
            return at_least(whole, score)

        img_h, img_w = image.pixels.shape[:2]
        img_size = (img_w, img_h)
        longer, shorter = self.training_size.tile_size(self.tile)
        tile_size = (longer, shorter) if img_w >= img_h else (shorter, longer)
        windows = tiles.tile_windows(img_size, tile_size)
        views = list(self._predict_tiles(image.pixels, windows, min_score))
        whole_view = _View.of(whole, torch.tensor([0, 0, img_w, img_h]))
        if self.tile is None and not self._prefers_tiles(image, whole_view.dets, views):
            return at_least(whole, score)

        views.append(whole_view.without(tiles.fits_in_a_tile(whole_view.dets.bboxes, tile_size)))
        merged = _merge(views, img_size)
        found = InstanceData(**merged.detections._asdict())
        if "masks" in whole:
            crops = [crop for view in views for crop in view.mask_crops]
            found.mask_crops = [join_crops([crops[i] for i in inds]) for inds in merged.part_inds]
        return at_least(found.to(whole.scores.device), score)

    def _prefers_tiles(self, image: LoadedImage, whole: Detections, views: list[_View]) -> bool:
        """Apply the rule, and settle at which frame of a video tiles are tried next."""
        img_h, img_w = image.pixels.shape[:2]
        _, _, tile_w, tile_h = views[0].window.tolist()
        zoom = math.sqrt(img_w * img_h / (tile_w * tile_h))
        tiled = _merge(views, (img_w, img_h)).detections
        sees_more = tiles_see_more(whole, tiled, self.sure_score, zoom)
        # An empty frame tells nothing of the objects' size.
        if (torch.cat([whole.scores, tiled.scores]) > self.sure_score).any():
            self._needs_tiles = sees_more
        if image.frame is not None and not (sees_more or self._needs_tiles):
            self._next_tiled_frame = image.frame + FRAMES_BETWEEN_TRIALS
        return sees_more

    def _predict_tiles(self, pixels: np.ndarray, windows: Tensor, score: float) -> Iterator[_View]:
        img_h, img_w = pixels.shape[:2]
        for batch in windows.split(self.batch_size):
            crops = [pixels[y1:y2, x1:x2] for x1, y1, x2, y2 in batch.tolist()]
            for window, found in zip(batch, self.whole_images(crops, score), strict=True):
                view = _View.of(found, window)
                is_sliver = tiles.is_left_to_neighbor(view.dets.bboxes, window, (img_w, img_h))
                yield view.without(is_sliver)


def tiles_see_more(whole: Detections, tiled: Detections, sure_score: float, zoom: float) -> bool:
    """Whether an image holds objects that vanish when it is shrunk.

    A large image may also show the usual scene in more pixels. Its tiles then show parts of objects
    and grains of the background, and the more tiles there are, the more of these the model takes
    for objects. So the tiles' evidence must outweigh ``zoom`` times that of the objects that only
    the whole image shows. An object that both find does not speak against tiles, and weighs less.

    Args:
        whole: The whole image's detections.
        tiled: The tiles' detections, once they are merged.
        sure_score: The model's threshold. A detection's evidence is its score beyond that.
        zoom: The root of the image's area over a tile's.
    """
    sure_whole = whole.select(whole.scores > sure_score)
    sure_tiled = tiled.select(tiled.scores > sure_score)
    if len(sure_whole.scores) == len(sure_tiled.scores) == 0:
        return max(tiled.scores.tolist(), default=0) > max(whole.scores.tolist(), default=0)
    is_shared = tiles.is_among(sure_whole, sure_tiled)
    weights = torch.where(is_shared, min(SHARED_WEIGHT, zoom), zoom)
    whole_evidence = (weights * (sure_whole.scores - sure_score)).sum()
    return bool((sure_tiled.scores - sure_score).sum() > whole_evidence)


def _merge(views: list[_View], img_size: tuple[int, int]) -> tiles.Merged:
    windows = torch.stack([view.window for view in views])
    return tiles.merge_views([view.dets for view in views], windows, img_size)
