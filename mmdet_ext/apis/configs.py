"""Reading a config, and the data set that it names.

mmengine is imported late, since it brings torch, which `mmdet-ext check` on a folder never needs.
"""

from pathlib import Path
from typing import Any

import mmdet_ext
from mmdet_ext.data.wrappers import inner_dataset


def load_config(path: str | Path) -> Any:
    """Read a config with the plugin registered, and enter its default scope as a runner would."""
    mmdet_ext.register()
    from mmengine import Config, init_default_scope

    config = Config.fromfile(path)
    init_default_scope(config.get("default_scope") or "mmdet")
    return config


def build_records(loader: Any) -> Any:
    """A data loader's data set, for its annotations alone."""
    from mmdet.registry import DATASETS

    dataset_cfg: dict[str, Any] = dict(inner_dataset(loader), pipeline=[])
    if dataset_cfg["type"] == "FolderDataset":
        dataset_cfg["check_images"] = False
    return DATASETS.build(dataset_cfg)


def val_images(config: Any) -> list[str]:
    """The files of a config's val images, or none if it names no data, as a model file's does.

    Raises:
        DataError, OSError: If the data is no longer where the config says.
    """
    if not config.get("val_dataloader"):
        return []
    dataset = build_records(config.val_dataloader)
    return [dataset.get_data_info(index)["img_path"] for index in range(len(dataset))]
