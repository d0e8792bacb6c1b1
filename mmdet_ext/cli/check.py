"""`mmdet-ext check`: what a data set holds, and what is wrong with it."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import click
import numpy as np

from mmdet_ext.apis.configs import inner_dataset, load_config
from mmdet_ext.cli.console import console, print_table, with_progress
from mmdet_ext.data import checks
from mmdet_ext.data.files import Folder
from mmdet_ext.data.images import image_problems
from mmdet_ext.data.records import DataError, Problem, Split
from mmdet_ext.data.source import Source, read_coco_file, read_source


def _spread(sizes: np.ndarray) -> str:
    """The smallest, the median and the largest of sizes (n, 2)."""
    if not len(sizes):
        return ""
    order = sizes.prod(1).argsort()[[0, len(sizes) // 2, -1]]
    return " / ".join(f"{width:.0f}x{height:.0f}" for width, height in sizes[order])


def describe(splits: Mapping[str, Split]) -> None:
    print_table(
        ["Split", "Images", "Boxes", "Most in one", "Image: least / median / most", "Box"],
        [
            (
                name,
                len(split.images),
                len(split.bboxes),
                int(np.bincount(split.img_inds, minlength=1).max()),
                _spread(split.img_sizes()),
                _spread(split.bboxes[:, 2:] - split.bboxes[:, :2]),
            )
            for name, split in splits.items()
        ],
    )
    counts = [
        dict(zip(s.classes, np.bincount(s.labels, minlength=len(s.classes)).tolist(), strict=True))
        for s in splits.values()
    ]
    classes = dict.fromkeys(name for some in counts for name in some)
    print_table(["Class", *splits], [(name, *(c.get(name, 0) for c in counts)) for name in classes])


def file_problems(splits: Mapping[str, Split], images: bool, masks: bool) -> list[Problem]:
    problems = []
    for name, split in splits.items():
        if images:
            problems += image_problems(
                split, partial(with_progress, title=f"Reading {name} images")
            )
        if masks:
            problems += checks.missing_masks(split)
    return problems


def conclude(problems: list[Problem], everything: bool = False) -> None:
    """Print the problems, and stop if training would be wrong."""
    for problem in sorted(problems, key=lambda problem: problem.fatal):
        kind, style = ("Error", "red") if problem.fatal else ("Note", "yellow")
        console.print(f"{kind}: {problem.describe(None if everything else 10)}", style=style)
    if fatal := sum(problem.fatal for problem in problems):
        raise DataError(f"Training would be wrong. Mend the {fatal} error(s) above.")
    console.print("The data is fit for training.", style="green")


def check_data(data: str, images: bool, masks: bool, seed: int = 0) -> tuple[Source, list[Problem]]:
    source = read_source(data, seed)
    made = f"; it has no val, so a fifth is held out (seed {seed})" * source.made_split
    console.print(f"{data}: {source.format}{made}\n")
    describe(source.splits)
    return source, source.problems + file_problems(source.splits, images, masks)


def check_config(path: str, images: bool) -> list[Problem]:
    config = load_config(path)
    from mmdet.registry import DATASETS

    loaders = {name: config.get(f"{name}_dataloader") for name in ("train", "val")}
    datasets = {name: inner_dataset(loader) for name, loader in loaders.items() if loader}
    kinds = {dataset.type for dataset in datasets.values()}
    if kinds not in ({"FolderDataset"}, {"CocoDataset"}):
        raise DataError(f"{path} uses {kinds}, but check reads FolderDataset or CocoDataset.")
    classes = {
        n: DATASETS.build(dict(d, lazy_init=True)).metainfo.get("classes", ())
        for n, d in datasets.items()
    }
    first = next(iter(datasets.values()))
    masks = any(step.get("with_mask") for step in first.get("pipeline", ()))

    if kinds == {"FolderDataset"}:
        source, problems = check_data(first.source, images, masks, first.get("seed", 0))
        found = dict.fromkeys(datasets, source.classes)
    else:
        splits = {name: _stock_split(dataset) for name, dataset in datasets.items()}
        describe(splits)
        problems = [_under_stock(p) for split in splits.values() for p in split.problems]
        problems += file_problems(splits, images, masks)
        found = {name: split.classes for name, split in splits.items()}
    for name, names in classes.items():
        # CocoDataset numbers the classes in each file's own order.
        problems += checks.class_mismatch(
            f"{path}, {name}", names, found[name], "CocoDataset" in kinds
        )
        heads = config.model.get("bbox_head", {}).get("num_classes", len(names))
        if heads != len(names):
            problems.append(
                Problem(path, f"num_classes is {heads}, but {name} has {len(names)}", fatal=True)
            )
    return problems


def _stock_split(dataset: Any) -> Split:
    root = dataset.get("data_root") or ""
    file = os.path.join(root, dataset.ann_file)
    images = os.path.join(root, dataset.get("data_prefix", {}).get("img", ""))
    if (split := read_coco_file(file, Folder(images))) is None:
        raise DataError(f"{file} is not a COCO file.")
    # Stock does not look for an image: it must be where its name says.
    for index, image in enumerate(split.images):
        path = os.path.join(images, image.name)
        split.images[index] = image._replace(path=path if os.path.isfile(path) else None)
    return split


def _under_stock(problem: Problem) -> Problem:
    if not problem.trips_stock:
        return problem
    advice = (
        "mmdet's CocoDataset or CocoMetric trips over this; a config from `mmdet-ext init` does not"
    )
    return problem._replace(text=f"{problem.text} [{advice}]", fatal=True)


@click.command()
@click.argument("data", type=click.Path(exists=True))
@click.option("--images/--no-images", default=True, help="Decode every image too (default).")
@click.option("--masks", is_flag=True, help="Require a mask of every object.")
@click.option("--all", "everything", is_flag=True, help="List every case, not the first ten.")
def check(data: str, images: bool, masks: bool, everything: bool) -> None:
    """Report the classes, sizes and problems of DATA: a folder, a COCO file or a config."""
    problems = (
        check_config(data, images) if data.endswith(".py") else check_data(data, images, masks)[1]
    )
    conclude(problems, everything)
