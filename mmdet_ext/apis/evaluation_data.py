"""Which images a model is evaluated on."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from mmengine import Config

from mmdet_ext.apis.run_data import folder_dataset, read_split, require_same_draw, seen_images
from mmdet_ext.data.kept_split import image_digests, joined
from mmdet_ext.data.records import DataError, Split
from mmdet_ext.data.source import Source, read_source, refuse

ALL_IMAGES = "all"  # as the name of a split
EMPTY_SPLITS = "splits without any object"  # the problem that stops training, but no evaluation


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


def _split_of_folder(run: Path, data: str | Path, seed: int, name: str, name_in_data: str) -> Split:
    """The two names differ where a config validates on the data's test split, for example."""
    source = read_source(data, seed)
    refuse(problem for problem in source.problems if not problem.text.startswith(EMPTY_SPLITS))
    if name == ALL_IMAGES:
        return replace(_all_labeled(source), origin=f"all the images of {data}")
    if name_in_data not in source.splits:
        raise DataError(
            f"{data} is read as the splits {list(source.splits)}, but no {name_in_data!r}. "
            f"--split {ALL_IMAGES} takes all its images."
        )
    if not source.made_split or "test" in (name, name_in_data):
        return source.splits[name_in_data]

    seen = seen_images(run)
    if seen is None:
        require_same_draw(run, source)
        return source.splits[name_in_data]
    pooled = joined([source.splits["train"], source.splits["val"]])
    is_val = np.isin(image_digests(pooled), seen.val if seen.made else [])
    if not is_val.any():
        return replace(pooled, origin="all the images, since the data has no val")
    if name == "val":
        return replace(pooled.only_images(is_val), origin="the images that training held out")
    return replace(pooled.only_images(~is_val), origin="the images that were not held out")


def _all_labeled(source: Source) -> Split:
    """Each image once, though two splits may name it, and none of a test split without labels."""
    splits = dict(source.splits)
    if "test" in splits and len(splits["test"].labels) == 0:
        del splits["test"]
    pooled = joined(list(splits.values()))
    _, first_inds = np.unique([str(image.path) for image in pooled.images], return_index=True)
    is_kept = np.array([image.path is None for image in pooled.images])  # to be reported
    is_kept[first_inds] = True
    return pooled.only_images(is_kept)
