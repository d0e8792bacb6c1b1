"""Which images a model is evaluated on."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from mmengine import Config

from mmdet_ext.apis.run_data import folder_dataset, kept_split_of, read_split, require_same_draw
from mmdet_ext.data.kept_split import image_digests, joined
from mmdet_ext.data.records import DataError, Split
from mmdet_ext.data.source import read_source, refuse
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
    if data is not None:
        dataset = folder_dataset(config.val_dataloader) if config.get("val_dataloader") else None
        return _split_of_folder(run, data, dataset.get("seed", 0) if dataset else 0, name, name)
    if not config.get("val_dataloader"):
        raise DataError(f"{run} names no data. Give the folder to evaluate on, after it.")

    loader = config.get(f"{name}_dataloader")
    if name == "test" and loader and loader.dataset == config.val_dataloader.dataset:
        loader = None  # it only stands in for a test split
    dataset = folder_dataset(loader or config.val_dataloader)
    if dataset is None:
        if loader is None:
            raise DataError(f"{config.filename} has no split {name!r}. Give the data's folder.")
        return read_split(loader)
    if not os.path.exists(dataset.source):
        raise DataError(
            f"The data of {run} is no longer at {dataset.source}. Give its place, after it."
        )
    name_in_data = dataset.split if loader else name
    return _split_of_folder(run, dataset.source, dataset.get("seed", 0), name, name_in_data)


def held_out_digests(run: Path) -> list[str] | None:
    """The images that were held out of a model's training data, or None if that is not known."""
    if file := find_model_file(run):
        return read_description(file).held_out
    kept = kept_split_of(run)
    if kept is None:
        return None
    return kept.val if kept.made else []


def _split_of_folder(run: Path, data: str | Path, seed: int, name: str, name_in_data: str) -> Split:
    """The two names differ where a config validates on the data's test split, for example."""
    source = read_source(data, seed)
    refuse(source.problems)
    if name == ALL_IMAGES:
        return replace(joined(list(source.splits.values())), origin=f"all the images of {data}")
    if name_in_data not in source.splits:
        raise DataError(f"{data} has the splits {list(source.splits)}, but no {name_in_data!r}.")
    if not source.made_split or "test" in (name, name_in_data):
        return source.splits[name_in_data]

    held_out = held_out_digests(run)
    if held_out is None:
        require_same_draw(run, source)
        return source.splits[name_in_data]
    pooled = joined([source.splits["train"], source.splits["val"]])
    is_val = np.isin(image_digests(pooled), held_out)
    if not is_val.any():
        return replace(pooled, origin="all the images, since the data has no val")
    if name == "val":
        return replace(pooled.only_images(is_val), origin="the images that training held out")
    return replace(pooled.only_images(~is_val), origin="the images that were not held out")
