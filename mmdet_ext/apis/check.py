"""Checking a data set, alone or against a config. Only a config needs torch."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from mmdet_ext.apis.configs import load_config
from mmdet_ext.data import checks
from mmdet_ext.data.formats import coco
from mmdet_ext.data.images import Track
from mmdet_ext.data.records import DataError, Problem, Split
from mmdet_ext.data.source import Source, file_problems, read_source
from mmdet_ext.data.wrappers import inner_dataset

UNDER_STOCK = (
    "mmdet's CocoDataset or CocoMetric trips over this; a config from `mmdet-ext init` does not"
)


class Findings(NamedTuple):
    splits: dict[str, Split]
    problems: list[Problem]
    source: Source | None  # None for a config on mmdet's CocoDataset


def inspect_data(
    data: str | Path,
    images: bool = True,
    masks: bool = False,
    seed: int = 0,
    track: Track | None = None,
) -> tuple[Source, list[Problem]]:
    """Read a data set, and find all that is wrong with it.

    Args:
        data: As for ``read_source``.
        images: Whether to decode every image.
        masks: Whether every object needs a mask.
        seed: Of the split that is made if the data has no val.
        track: Shows the progress of decoding.
    """
    source = read_source(data, seed)
    return source, source.problems + file_problems(source.splits, images, masks, track)


def inspect_config(path: str, images: bool = True, track: Track | None = None) -> Findings:
    """Check the train and val data of a config on ``FolderDataset`` or ``CocoDataset``.

    Args:
        path: The config.
        images: Whether to decode every image.
        track: Shows the progress of decoding.
    """
    config = load_config(path)
    from mmdet.registry import DATASETS

    loaders = {name: config.get(f"{name}_dataloader") for name in ("train", "val")}
    datasets = {name: inner_dataset(loader) for name, loader in loaders.items() if loader}
    # In a lazy-import config, a type is the class itself.
    kinds = {getattr(dataset.type, "__name__", dataset.type) for dataset in datasets.values()}
    kinds = {kind.removeprefix("mmdet.") for kind in kinds}
    if kinds not in ({"FolderDataset"}, {"CocoDataset"}):
        raise DataError(f"{path} uses {kinds}, but check reads FolderDataset or CocoDataset.")
    on_stock = kinds == {"CocoDataset"}
    first = next(iter(datasets.values()))
    masks = any(step.get("with_mask") for step in first.get("pipeline", ()))

    source = None
    if on_stock:
        splits = {name: _stock_split(dataset) for name, dataset in datasets.items()}
        problems = [_under_stock(one) for split in splits.values() for one in split.problems]
        problems += file_problems(splits, images, masks, track)
    else:
        source, problems = inspect_data(first.source, images, masks, first.get("seed", 0), track)
        splits = source.splits
    for name, dataset in datasets.items():
        classes = DATASETS.build(dict(dataset, lazy_init=True)).metainfo.get("classes", ())
        # CocoDataset numbers the classes in each file's own order.
        problems += checks.class_mismatch(
            f"{path}, {name}", classes, splits[name].classes, ordered=on_stock
        )
        num_classes = config.model.get("bbox_head", {}).get("num_classes", len(classes))
        if num_classes != len(classes):
            text = f"num_classes is {num_classes}, but {name} has {len(classes)}"
            problems.append(Problem(path, text, fatal=True))
    return Findings(splits, problems, source)


def _stock_split(dataset: Any) -> Split:
    root = dataset.get("data_root") or ""
    ann_file = os.path.join(root, dataset.ann_file)
    img_dir = os.path.join(root, dataset.get("data_prefix", {}).get("img", ""))

    def locate(names: list[str]) -> list[str | None]:
        """Stock does not look for an image: it must be where its name says."""
        paths = (os.path.join(img_dir, name) for name in names)
        return [path if os.path.isfile(path) else None for path in paths]

    split = coco.read_file(ann_file, locate)
    if split is None:
        raise DataError(f"{ann_file} is not a COCO file with annotations.")
    return split


def _under_stock(problem: Problem) -> Problem:
    if not problem.trips_stock:
        return problem
    return problem._replace(text=f"{problem.text} [{UNDER_STOCK}]", fatal=True)
