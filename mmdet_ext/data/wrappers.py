"""Looking through mmengine's data set wrappers in a config."""

from typing import Any


def inner_dataset(loader: Any) -> Any:
    """The config of a data loader's data set, without wrappers such as ``RepeatDataset``."""
    dataset = loader.dataset
    while "dataset" in dataset:
        dataset = dataset.dataset
    return dataset
