"""Reading a config, and the data set that it names."""

from pathlib import Path
from typing import Any

import mmdet_ext


def load_config(path: str | Path) -> Any:
    mmdet_ext.register()
    from mmengine import Config, init_default_scope

    init_default_scope("mmdet")
    return Config.fromfile(path)


def inner_dataset(loader: Any) -> Any:
    """The settings of a data loader's data set, without wrappers such as ``RepeatDataset``."""
    dataset = loader.dataset
    while "dataset" in dataset:
        dataset = dataset.dataset
    return dataset


def build_records(loader: Any) -> Any:
    """A data loader's data set, for its annotations alone."""
    from mmdet.registry import DATASETS

    settings: dict[str, Any] = dict(inner_dataset(loader), pipeline=[])
    quick = dict(check_images=False) if settings["type"] == "FolderDataset" else {}
    return DATASETS.build(settings | quick)
