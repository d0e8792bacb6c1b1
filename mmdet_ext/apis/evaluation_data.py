"""Which images a model is evaluated on."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from mmengine import Config

from mmdet_ext.apis.run_data import folder_dataset, kept_split_of, read_split, require_same_draw
from mmdet_ext.data.kept_split import image_digests, joined
from mmdet_ext.data.records import DataError, Split
from mmdet_ext.data.source import Source, read_source, refuse
from mmdet_ext.engine.model_file import read_description
from mmdet_ext.engine.trained_model import find_model_file

ALL_IMAGES = "all"  # as the name of a split


def choose_split(run: Path, config: Config, data: str | Path | None, name: str) -> Split:
    """A split of ``data``, or else of the model's own data.

    Args:
        run: What the user named as the model.
        config: The model's config.
        data: A folder or a file, as ``read_source`` takes them.
        name: ``train``, ``val``, ``test`` or ``all``.
    """
    own_loader = config.get(f"{name}_dataloader") or config.get("val_dataloader")
    if "val_dataloader" not in config and data is None:
        raise DataError(f"{run} names no data. Give the folder to evaluate on, after it.")
    own_dataset = folder_dataset(own_loader) if own_loader else None
    if data is None and own_dataset is None:
        return _split_of_config(config, name)
    if data is None:
        data = own_dataset.source
        if not os.path.exists(data):
            raise DataError(f"The data of {run} is no longer at {data}. Give its place, after it.")
        if name in ("train", "val"):  # a config may validate on another split
            name = own_dataset.split

    source = read_source(data, own_dataset.get("seed", 0) if own_dataset else 0)
    refuse(source.problems)
    if name == ALL_IMAGES:
        return replace(joined(list(source.splits.values())), origin=f"all the images of {data}")
    if name not in source.splits:
        raise DataError(f"{data} has the splits {list(source.splits)}, but no {name!r}.")
    if source.made_split and name != "test":
        return _side_of_made_split(run, source, name)
    return source.splits[name]


def held_out_digests(run: Path) -> list[str] | None:
    """The images that were held out of a model's training data, or None if that is not known."""
    if file := find_model_file(run):
        return read_description(file).held_out
    kept = kept_split_of(run)
    if kept is None:
        return None
    return kept.val if kept.made else []


def _side_of_made_split(run: Path, source: Source, name: str) -> Split:
    """Train or val of data that declares no val."""
    held_out = held_out_digests(run)
    if held_out is None:
        require_same_draw(run, source)
        return source.splits[name]
    pooled = joined([source.splits["train"], source.splits["val"]])
    is_val = np.isin(image_digests(pooled), held_out)
    if not is_val.any():
        return replace(pooled, origin="all the images, since the data has no val")
    if name == "val":
        return replace(pooled.only_images(is_val), origin="the images that training held out")
    return replace(pooled.only_images(~is_val), origin="the images that were not held out")


def _split_of_config(config: Config, name: str) -> Split:
    """The data of a config on one of mmdet's own data sets."""
    loader = config.get(f"{name}_dataloader")
    if not loader or (name == "test" and loader.dataset == config.val_dataloader.dataset):
        raise DataError(f"{config.filename} has no split {name!r}. Give the folder of the data.")
    return read_split(loader)
