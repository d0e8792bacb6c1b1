"""Running a trained detector on image files."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from mmcv.transforms import Compose
from mmengine.structures import InstanceData

from mmdet_ext.data.files import IMAGE_SUFFIXES, walk
from mmdet_ext.data.images import read_facts
from mmdet_ext.data.records import DataError
from mmdet_ext.engine.trained_model import open_model

Paths = str | Path | Iterable[str | Path]


class Prediction(NamedTuple):
    """What ``Detector`` gives for one file."""

    path: str
    found: InstanceData | None  # bboxes, scores, labels and perhaps masks, in the image's pixels
    error: str | None = None  # why the image could not be read


def image_files(images: Paths) -> list[str]:
    """The given files, and the images under the given folders, each once."""
    paths = [images] if isinstance(images, str | Path) else images
    files = []
    for path in paths:
        if os.path.isdir(path):
            files += [file for file in walk(path) if file.lower().endswith(IMAGE_SUFFIXES)]
        else:
            files.append(str(path))
    return list(dict.fromkeys(files))


class Detector:
    """A trained model with its test pipeline.

    Args:
        run: A run's folder, or a config file.
        checkpoint: By default the run's best checkpoint. A config file needs one.
        device: By default a GPU if there is one.

    Attributes:
        model: The mmdet detector.
        classes: The name of each label.
    """

    def __init__(
        self, run: str | Path, checkpoint: str | Path | None = None, device: str | None = None
    ) -> None:
        self.trained = open_model(run, checkpoint, device)
        self.model = self.trained.model
        self.classes = self.trained.classes
        self.pipeline = Compose(self.trained.test_pipeline)

    def __call__(self, images: Paths, batch_size: int = 4) -> Iterator[Prediction]:
        """Detect objects in image files.

        Args:
            images: A file or a folder, or several of them.
            batch_size: How many images are read and predicted at once.

        Yields:
            A prediction for each file, in order. One that cannot be read has an ``error``.
        """
        files = image_files(images)
        for start in range(0, len(files), batch_size):
            yield from self._predict_batch(files[start : start + batch_size])

    def prepare(self, file: str) -> dict[str, Any]:
        """An image file after the test pipeline: its ``inputs`` and its ``data_samples``."""
        read_facts(file)  # raises DataError with the cause, where mmcv would raise anything
        return self.pipeline(dict(img_path=file, img_id=0))

    @torch.no_grad()
    def _predict_batch(self, files: list[str]) -> list[Prediction]:
        predictions = {}
        # Padding would let an image's neighbors in the batch change its result.
        packed_by_shape = defaultdict(list)
        for file in files:
            try:
                packed = self.prepare(file)
            except DataError as error:
                predictions[file] = Prediction(file, found=None, error=str(error))
            else:
                packed_by_shape[packed["inputs"].shape].append(packed)
        for same_shape in packed_by_shape.values():
            batch = dict(
                inputs=[packed["inputs"] for packed in same_shape],
                data_samples=[packed["data_samples"] for packed in same_shape],
            )
            for sample in self.model.test_step(batch):
                predictions[sample.img_path] = Prediction(sample.img_path, sample.pred_instances)
        return [predictions[file] for file in files]
