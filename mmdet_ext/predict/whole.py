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
from mmdet.structures import SampleList
from mmengine.dataset import pseudo_collate
from mmengine.structures import InstanceData

from mmdet_ext.data.images import decode_image
from mmdet_ext.engine.trained_model import TrainedModel
from mmdet_ext.functional.voting import MIN_VOTER_SCORE
from mmdet_ext.models import CentripetalHead
from mmdet_ext.models.channels_last import suits_channels_last
from mmdet_ext.models.corner.settings import DecodeConfig
from mmdet_ext.models.dense.core import DenseCore
from mmdet_ext.predict.images import read_bgr
from mmdet_ext.predict.quick_batch import can_batch_quickly, quick_batch

SCORE_MARGIN = 1e-4  # a head keeps scores above its threshold, and we keep the threshold's own too
MAX_INPUT_PIXELS = 5_000_000  # of a batch after resizing, on which the model's memory depends


class WholeImages:
    """Runs a model on images in memory, each resized as its test pipeline says."""

    def __init__(self, trained: TrainedModel) -> None:
        self.model: Any = trained.model
        self.input_size = trained.input_size
        self.loader, *steps, self.pack = Compose(trained.test_pipeline).transforms
        self.steps = Compose([step for step in steps if not isinstance(step, LoadAnnotations)])
        self._takes_channels_last = suits_channels_last(self.model)
        self._lock = threading.Lock()  # a call sets the head's threshold

    def read(self, path: str) -> np.ndarray:
        """A file's pixels, as the pipeline's loader gives them, or a ``DataError``."""
        loader = self.loader
        is_stock = type(loader) is LoadImageFromFile
        if is_stock and loader.color_type == "color" and loader.imdecode_backend == "cv2":
            return read_bgr(path)
        decode_image(path)  # says why a file cannot be read, where a loader would raise anything
        return self.read_checked(path)

    def read_checked(self, path: str) -> np.ndarray:
        """The pixels of an image that has passed its data set's checks, as validation loads them.

        Those checks let a dark 16-bit image pass among bright ones, while ``read`` refuses it.
        """
        return self.loader(dict(img_path=path))["img"]

    def transform(self, pixels: np.ndarray) -> dict[str, Any]:
        """What the test pipeline makes of an image, before its last step packs that."""
        img_h, img_w = ori_shape = pixels.shape[:2]
        # Resizing would leave no row of a very thin image, so that is first stretched.
        min_side = math.ceil(max(ori_shape) / self.input_size[0]) if self.input_size else 1
        is_thin = min(ori_shape) < min_side
        if is_thin:
            pixels = cv2.resize(pixels, (max(img_w, min_side), max(img_h, min_side)))
        if getattr(self.loader, "to_float32", False):
            pixels = pixels.astype(np.float32)
        shapes = dict(img_shape=pixels.shape[:2], ori_shape=ori_shape)
        results = self.steps(dict(img=pixels, img_path=None, img_id=0, **shapes))
        if is_thin:
            x_scale, y_scale = results["scale_factor"]
            stretched_h, stretched_w = pixels.shape[:2]
            results["scale_factor"] = (x_scale * stretched_w / img_w, y_scale * stretched_h / img_h)
        return results

    def __call__(self, images: Sequence[np.ndarray], score: float) -> list[InstanceData]:
        """Each image's detections of at least ``score``, in its own pixels."""
        return self.detect([self.transform(pixels) for pixels in images], score)

    @torch.no_grad()
    def detect(self, transformed: Sequence[dict[str, Any]], score: float) -> list[InstanceData]:
        """The same, from what ``transform`` gives."""
        found = {}
        for inds in _batch_inds([results["img"].shape for results in transformed]):
            with self._lock, _head_threshold(self.model, score - SCORE_MARGIN):
                samples = self._predict([transformed[ind] for ind in inds])
            for ind, sample in zip(inds, samples, strict=True):
                found[ind] = at_least(sample.pred_instances, score)
        return [found[ind] for ind in range(len(transformed))]

    def _predict(self, transformed: list[dict[str, Any]]) -> SampleList:
        model = self.model
        if can_batch_quickly(model, self.pack, transformed[0]["img"]):
            batch, samples = quick_batch(transformed, self.pack, model.data_preprocessor)
            batch = batch if self._takes_channels_last else batch.contiguous()
            return model(batch, samples, mode="predict")
        return model.test_step(pseudo_collate([self.pack(results) for results in transformed]))


def _batch_inds(shapes: Sequence[tuple[int, ...]]) -> Iterator[list[int]]:
    """Batches of one shape, since padding would let an image's neighbors change its result."""
    inds_by_shape = defaultdict(list)
    for ind, shape in enumerate(shapes):
        inds_by_shape[shape].append(ind)
    for shape, inds in inds_by_shape.items():
        batch_size = max(MAX_INPUT_PIXELS // (shape[0] * shape[1]), 1)
        for start in range(0, len(inds), batch_size):
            yield inds[start : start + batch_size]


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
    Only box voting reads lower scores, down to a share of the kept box's.
    """
    head = getattr(model, "bbox_head", None)
    if not isinstance(head, DenseCore | CentripetalHead) or not head.test_cfg:
        yield
        return
    if head.test_cfg.get("box_voting"):
        score_thr *= MIN_VOTER_SCORE
    default_thr = DecodeConfig.score_thr if isinstance(head, CentripetalHead) else 0
    own_thr = head.test_cfg.get("score_thr", default_thr)
    head.test_cfg["score_thr"] = max(own_thr, score_thr)
    try:
        yield
    finally:
        head.test_cfg["score_thr"] = own_thr
