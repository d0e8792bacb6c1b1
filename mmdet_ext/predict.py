"""Running a trained detector on image files."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from mmcv.transforms import Compose
from mmdet.apis import init_detector
from mmdet.utils import get_test_pipeline_cfg
from mmengine.device import get_device
from mmengine.structures import InstanceData

from mmdet_ext.data.files import IMAGE_SUFFIXES, walk
from mmdet_ext.data.images import read_facts
from mmdet_ext.data.records import DataError
from mmdet_ext.models.channels_last import use_channels_last

Paths = str | Path | Iterable[str | Path]


class Prediction(NamedTuple):
    path: str
    found: InstanceData | None  # bboxes, scores, labels and perhaps masks, in the image's pixels
    error: str | None = None  # why the image could not be read


def run_config(run: str | Path) -> Path:
    """The whole config that mmengine saved in a run's folder."""
    configs = sorted(Path(run).glob("*.py"))
    if len(configs) != 1:
        raise DataError(f"{run} is not the folder of a run: it has {len(configs)} configs, not 1.")
    return configs[0]


def run_checkpoint(run: str | Path) -> Path:
    """A run's best checkpoint, or else its newest."""
    found = list(Path(run).glob("best_*.pth")) or list(Path(run).glob("*.pth"))
    if not found:
        raise DataError(f"{run} has no checkpoint yet. Go on with: mmdet-ext train --resume {run}")
    return max(found, key=os.path.getmtime)


def image_files(images: Paths) -> list[str]:
    """The given files, and the images under the given folders."""
    files = []
    for path in [images] if isinstance(images, str | Path) else images:
        if os.path.isdir(path):
            files += [file for file in walk(path) if file.lower().endswith(IMAGE_SUFFIXES)]
        else:
            files.append(str(path))
    return list(dict.fromkeys(files))


class Detector:
    """The model of a run's folder, with its best checkpoint unless another is given."""

    def __init__(
        self, run: str | Path, checkpoint: str | Path | None = None, device: str | None = None
    ) -> None:
        config = run if Path(run).is_file() else run_config(run)
        weights = str(checkpoint or run_checkpoint(run))
        self.model = init_detector(config, weights, "random", device or get_device())
        use_channels_last(self.model)
        self.classes = list(self.model.dataset_meta["classes"])
        self.pipeline = Compose(get_test_pipeline_cfg(self.model.cfg))

    def __call__(self, images: Paths, batch_size: int = 4) -> Iterator[Prediction]:
        """A prediction for each file, in order. One that cannot be read has an ``error``."""
        files = image_files(images)
        for start in range(0, len(files), batch_size):
            yield from self._batch(files[start : start + batch_size])

    def prepare(self, file: str) -> dict[str, Any]:
        """An image file after the test pipeline."""
        read_facts(file)
        return self.pipeline(dict(img_path=file, img_id=0))

    @torch.no_grad()
    def _batch(self, files: list[str]) -> list[Prediction]:
        predictions, by_shape = {}, defaultdict(list)
        for file in files:
            try:
                packed = self.prepare(file)
            except DataError as error:
                predictions[file] = Prediction(file, None, str(error))
                continue
            # Padding would let an image's neighbours in the batch change its result.
            by_shape[packed["inputs"].shape].append(packed)
        for group in by_shape.values():
            batch = {key: [packed[key] for packed in group] for key in group[0]}
            for sample in self.model.test_step(batch):
                predictions[sample.img_path] = Prediction(sample.img_path, sample.pred_instances)
        return [predictions[file] for file in files]
