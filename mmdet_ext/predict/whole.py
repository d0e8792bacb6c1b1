"""Predicting whole images: the test pipeline, and then the model."""

import math
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import cv2
import numpy as np
import torch
from mmcv.transforms import Compose, LoadAnnotations, LoadImageFromFile
from mmengine.structures import InstanceData

from mmdet_ext.data.images import decode_image
from mmdet_ext.engine.trained_model import TrainedModel
from mmdet_ext.models import CentripetalHead
from mmdet_ext.models.corner.settings import DecodeConfig
from mmdet_ext.models.dense.core import DenseCore
from mmdet_ext.predict.images import read_bgr

SCORE_MARGIN = 1e-4  # a head keeps scores above its threshold, and we keep the threshold's own too


class WholeImages:
    """Runs a model on images in memory, each resized as its test pipeline says."""

    def __init__(self, trained: TrainedModel) -> None:
        self.model: Any = trained.model
        self.input_size = trained.input_size
        self.loader, *steps = Compose(trained.test_pipeline).transforms
        self.steps = Compose([step for step in steps if not isinstance(step, LoadAnnotations)])
        self._lock = threading.Lock()  # a call sets the head's threshold

    def read(self, path: str) -> np.ndarray:
        """A file's pixels, as the pipeline's loader gives them, or a ``DataError``."""
        loader = self.loader
        is_stock = type(loader) is LoadImageFromFile
        if is_stock and loader.color_type == "color" and loader.imdecode_backend == "cv2":
            return read_bgr(path)
        decode_image(path)  # says why a file cannot be read, where a loader would raise anything
        return loader(dict(img_path=path))["img"]

    def prepare(self, pixels: np.ndarray) -> dict[str, Any]:
        """An image after the test pipeline: its ``inputs`` and its ``data_samples``."""
        img_h, img_w = ori_shape = pixels.shape[:2]
        # Resizing would leave no row of a very thin image, so that is first stretched.
        min_side = math.ceil(max(ori_shape) / self.input_size[0]) if self.input_size else 1
        is_thin = min(ori_shape) < min_side
        if is_thin:
            pixels = cv2.resize(pixels, (max(img_w, min_side), max(img_h, min_side)))
        if getattr(self.loader, "to_float32", False):
            pixels = pixels.astype(np.float32)
        shapes = dict(img_shape=pixels.shape[:2], ori_shape=ori_shape)
        packed = self.steps(dict(img=pixels, img_path=None, img_id=0, **shapes))
        if is_thin:
            sample = packed["data_samples"]
            x_scale, y_scale = sample.scale_factor
            x_scale *= pixels.shape[1] / img_w
            y_scale *= pixels.shape[0] / img_h
            sample.set_metainfo(dict(scale_factor=(x_scale, y_scale)))
        return packed

    @torch.no_grad()
    def __call__(self, images: Sequence[np.ndarray], score: float) -> list[InstanceData]:
        """Each image's detections of at least ``score``, in its own pixels."""
        packed = [self.prepare(pixels) for pixels in images]
        # Padding would let an image's neighbors in the batch change its result.
        inds_by_shape = defaultdict(list)
        for ind, one in enumerate(packed):
            inds_by_shape[one["inputs"].shape].append(ind)
        found = {}
        for inds in inds_by_shape.values():
            batch = dict(
                inputs=[packed[ind]["inputs"] for ind in inds],
                data_samples=[packed[ind]["data_samples"] for ind in inds],
            )
            with self._lock, _head_threshold(self.model, score - SCORE_MARGIN):
                samples = self.model.test_step(batch)
            for ind, sample in zip(inds, samples, strict=True):
                found[ind] = at_least(sample.pred_instances, score)
        return [found[ind] for ind in range(len(images))]


def at_least(instances: InstanceData, score: float) -> InstanceData:
    """The detections of at least a score. Where they come first, their masks are not copied."""
    is_kept = instances.scores >= score
    num_kept = int(is_kept.sum())
    if num_kept == len(is_kept):
        return instances
    return instances[:num_kept] if is_kept[:num_kept].all() else instances[is_kept]


@contextmanager
def _head_threshold(model: Any, score_thr: float) -> Iterator[None]:
    """Have one of our heads drop lower scores early, which spares their NMS and their masks.

    No detection's fate depends on one with a lower score, so the others stay as they are.
    """
    head = getattr(model, "bbox_head", None)
    if not isinstance(head, DenseCore | CentripetalHead) or not head.test_cfg:
        yield
        return
    test_cfg = head.test_cfg
    default_thr = DecodeConfig.score_thr if isinstance(head, CentripetalHead) else 0
    head.test_cfg = test_cfg.copy()
    head.test_cfg["score_thr"] = max(test_cfg.get("score_thr", default_thr), score_thr)
    try:
        yield
    finally:
        head.test_cfg = test_cfg
