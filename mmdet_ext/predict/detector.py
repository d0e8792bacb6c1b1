"""``Detector``: a trained model that takes files, arrays, PIL images and videos."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from mmdet_ext.data.records import DataError
from mmdet_ext.engine.trained_model import open_model
from mmdet_ext.functional.mask_crops import paste_crops
from mmdet_ext.predict.files import VIDEO_SUFFIXES, image_files
from mmdet_ext.predict.images import LoadedImage, array_to_bgr, pil_to_bgr
from mmdet_ext.predict.options import check_options
from mmdet_ext.predict.tiled import Tiler
from mmdet_ext.predict.training_size import TrainingSize
from mmdet_ext.predict.video import VideoReader
from mmdet_ext.predict.whole import WholeImages

Source = str | Path | np.ndarray | PIL.Image.Image
MAX_BATCH_PIXELS = 20_000_000  # a batch ends early with this many, so that large images come singly


class Prediction(NamedTuple):
    """What calling a ``Detector`` gives for one image."""

    path: str | None  # None for an array or a PIL image
    found: InstanceData | None  # bboxes, scores, labels and perhaps masks, in the image's pixels
    error: str | None = None  # why the file could not be read


class Detector:
    """A trained model with its test pipeline.

    Args:
        run: A run's folder, a model file, or a config file.
        checkpoint: By default the run's best checkpoint. A config file needs one.
        device: By default a GPU if there is one.

    Attributes:
        model: The mmdet detector.
        classes: The name of each label.
        score_threshold: The least score that ``predict`` returns by default.
    """

    def __init__(
        self, run: str | Path, checkpoint: str | Path | None = None, device: str | None = None
    ) -> None:
        self.trained = open_model(run, checkpoint, device)
        self.model: Any = self.trained.model
        self.classes = self.trained.classes
        self.score_threshold = self.trained.score_threshold
        self.whole_images = WholeImages(self.trained)
        self.training_size = TrainingSize(self.trained)

    def predict(
        self,
        source: Source | Iterable[Source],
        score: float | None = None,
        tile: int | None = None,
        batch_size: int = 4,
    ) -> DetDataSample | list[DetDataSample]:
        """Detect objects in images.

        Args:
            source: An image's file, an array (H, W, 3) of uint8 in BGR order, a PIL image, a
                folder, or a list of them.
            score: The least score to return. By default ``score_threshold``.
            tile: The longer side of the tiles in which larger images are predicted, or 0 for no
                tiles. By default, an image gets tiles if its objects would vanish without.
            batch_size: How many images or tiles are predicted at once.

        Returns:
            A sample, or a list of them for a list or a folder. Its ``pred_instances`` has
            ``bboxes`` (N, 4) in the image's pixels, ``scores`` (N,), ``labels`` (N,) and, from a
            model with a mask head, ``masks`` (N, H, W). It also has ``img_path`` and ``ori_shape``.

        Raises:
            DataError: If an image cannot be read.
        """
        samples = []
        for image, found in self.stream(self.load(source), score, tile, batch_size):
            if image.error is not None:
                raise DataError(image.error)
            samples.append(_as_sample(image, found))
        is_folder = isinstance(source, str | Path) and os.path.isdir(source)
        return samples[0] if _is_single(source) and not is_folder else samples

    def predict_video(
        self,
        path: str | Path,
        score: float | None = None,
        tile: int | None = None,
        batch_size: int = 4,
    ) -> Iterator[tuple[np.ndarray, DetDataSample]]:
        """Detect objects in a video file. The options are those of ``predict``.

        Yields:
            Each frame (H, W, 3) in BGR order, and its sample.
        """
        for frame, found in self.stream(VideoReader(path), score, tile, batch_size):
            yield frame.pixels, _as_sample(frame, found)

    def __call__(
        self, images: Source | Iterable[Source], batch_size: int = 4
    ) -> Iterator[Prediction]:
        """Go through many images, past those that cannot be read.

        Args:
            images: What ``predict`` takes.
            batch_size: How many images are read and predicted at once.

        Yields:
            A prediction for each image, in order, with every detection that the model's
            ``test_cfg`` lets through. A file that cannot be read has an ``error``.
        """
        for image, found in self.stream(self.load(images), 0.0, None, batch_size):
            if image.error is None:
                yield Prediction(image.path, _with_whole_masks(found, image))
            else:
                yield Prediction(image.path, found=None, error=image.error)

    def load(self, sources: Source | Iterable[Source]) -> Iterator[LoadedImage]:
        """Each image's pixels, read when they are asked for."""
        several: Any = [sources] if _is_single(sources) else sources
        for source in several:
            if isinstance(source, np.ndarray):
                yield LoadedImage(array_to_bgr(source))
            elif isinstance(source, PIL.Image.Image):
                yield LoadedImage(pil_to_bgr(source))
            elif isinstance(source, str | Path):
                files = image_files(source) if os.path.isdir(source) else [str(source)]
                yield from map(self._read, files)
            else:
                raise TypeError(
                    "An image is a path, a numpy array or a PIL image, "
                    f"not a {type(source).__name__}."
                )

    def stream(
        self, images: Iterable[LoadedImage], score: float | None, tile: int | None, batch_size: int
    ) -> Iterator[tuple[LoadedImage, InstanceData]]:
        """Each image with its detections, in order; those of an unread one are empty.

        Masks that come from tiles are in ``mask_crops``, and not in ``masks``.
        """
        check_options(score, tile, batch_size)
        score = self.score_threshold if score is None else score
        sure_score = self.trained.score_threshold
        tiler = Tiler(self.whole_images, self.training_size, sure_score, tile, batch_size)
        for batch in _batches(images, batch_size):
            readable = [image.pixels for image in batch if image.error is None]
            small = [pixels for pixels in readable if not tiler.is_large(pixels)]
            found_in_small = iter(self.whole_images(small, score))
            for image in batch:
                if image.error is not None:
                    yield image, InstanceData()
                elif tiler.is_large(image.pixels):
                    yield image, tiler(image, score)
                else:
                    yield image, next(found_in_small)

    def _read(self, file: str) -> LoadedImage:
        try:
            if file.lower().endswith(VIDEO_SUFFIXES):
                raise DataError(f"{file} is a video. Give it to predict_video.")
            return LoadedImage(self.whole_images.read(file), file)
        except DataError as error:
            return LoadedImage(np.zeros((0, 0, 3), np.uint8), file, str(error))


def _is_single(source: object) -> bool:
    """Whether it is one source, and not several. An array (B, H, W, 3) is several."""
    if isinstance(source, np.ndarray):
        return source.ndim != 4 and source.dtype.kind not in "OU"
    return isinstance(source, str | bytes) or not isinstance(source, Iterable)


def _batches(images: Iterable[LoadedImage], batch_size: int) -> Iterator[list[LoadedImage]]:
    batch = []
    for image in images:
        batch.append(image)
        num_pixels = sum(one.pixels.shape[0] * one.pixels.shape[1] for one in batch)
        if len(batch) == batch_size or num_pixels >= MAX_BATCH_PIXELS:
            yield batch
            batch = []
    if batch:
        yield batch


def _with_whole_masks(found: InstanceData, image: LoadedImage) -> InstanceData:
    if "mask_crops" in found:
        img_h, img_w = image.pixels.shape[:2]
        found.masks = paste_crops(found.pop("mask_crops"), (img_h, img_w))
    return found


def _as_sample(image: LoadedImage, found: InstanceData) -> DetDataSample:
    sample = DetDataSample(metainfo=dict(img_path=image.path, ori_shape=image.pixels.shape[:2]))
    sample.pred_instances = _with_whole_masks(found, image)
    return sample
