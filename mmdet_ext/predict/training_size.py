"""The size of the images that a model knows, against which an image counts as large."""

import statistics
from functools import cached_property
from typing import Any

from mmdet.registry import DATASETS

from mmdet_ext.engine.trained_model import TrainedModel

LARGE = 1.5  # times the longer side of the training images and of the input
LARGE_IF_UNKNOWN = 3  # times that of the input, since training images are often shrunk to half
COCO_INPUT = (1333, 800)  # stands in for the input of a pipeline that does not resize


class TrainingSize:
    """Sizes are the longer and then the shorter side."""

    def __init__(self, trained: TrainedModel) -> None:
        self._trained = trained
        self._input_size = trained.input_size or COCO_INPUT

    def is_much_below(self, longer_side: int) -> bool:
        if longer_side <= LARGE * self._input_size[0]:  # without a look at the data
            return False
        if self._image_size is None:
            return longer_side > LARGE_IF_UNKNOWN * self._input_size[0]
        return longer_side > LARGE * self._image_size[0]

    def tile_size(self, longer_side: int | None = None) -> tuple[int, int]:
        """The training images' size, or their proportions with another longer side."""
        longer, shorter = self._image_size or self._input_size
        if longer_side is None:
            return longer, shorter
        return longer_side, max(round(longer_side * shorter / longer), 1)

    @cached_property
    def _image_size(self) -> tuple[int, int] | None:
        return self._trained.train_image_size or _val_image_size(self._trained.config)


def _val_image_size(config: Any) -> tuple[int, int] | None:
    """For a model that recorded no size: the median one of its val images, if they are at hand."""
    if not config.get("val_dataloader"):
        return None
    dataset_cfg = dict(config.val_dataloader.dataset)
    if dataset_cfg["type"] == "FolderDataset":
        dataset_cfg["check_images"] = False
    try:
        dataset = DATASETS.build(dataset_cfg)
    except Exception:  # whatever a data set raises without its files, prediction needs none
        return None
    records = map(dataset.get_data_info, range(len(dataset)))
    sizes = [(one["width"], one["height"]) for one in records if "width" in one]
    if not sizes:
        return None
    return statistics.median_low(map(max, sizes)), statistics.median_low(map(min, sizes))
