"""`mmdet-ext check`: what a data set holds, and what is wrong with it."""

from collections import defaultdict
from collections.abc import Mapping

import click
import numpy as np

from mmdet_ext.apis.check import inspect_config, inspect_data
from mmdet_ext.cli.console import console, print_table, with_progress
from mmdet_ext.data.records import DataError, Problem, Split
from mmdet_ext.data.source import Source

SHOWN_ITEMS = 10


def check_data(data: str, images: bool, masks: bool, seed: int = 0) -> tuple[Source, list[Problem]]:
    """Print what a data set holds, and return it with its problems."""
    source, problems = inspect_data(data, images, masks, seed, with_progress)
    _print_origins(data, source)
    _print_tables(source.splits)
    return source, problems


def check_config(path: str, images: bool) -> list[Problem]:
    """Print what a config's data holds, and return its problems."""
    findings = inspect_config(path, images, with_progress)
    if findings.source:
        _print_origins(path, findings.source)
    _print_tables(findings.splits)
    return findings.problems


def conclude(problems: list[Problem], everything: bool = False) -> None:
    """Print the problems, and stop if training would be wrong."""
    for problem in sorted(problems, key=lambda problem: problem.fatal):
        text = problem.describe(None if everything else SHOWN_ITEMS)
        if problem.fatal:
            console.print(f"Error: {text}", style="red")
        else:
            console.print(f"Note: {text}", style="yellow")
    if num_fatal := sum(problem.fatal for problem in problems):
        raise DataError(f"Training would be wrong. Mend the {num_fatal} error(s) above.")
    console.print("The data is fit for training.", style="green")


def _print_origins(data: str, source: Source) -> None:
    origins = "; ".join(f"{name} is {split.origin}" for name, split in source.splits.items())
    console.print(f"{data}: {source.format}")
    console.print(f"Classes: from {source.classes_origin}")
    console.print(f"Splits: {origins}")
    for kind, tally in (("Images", source.images), ("Label files", source.label_files)):
        console.print(f"{kind}: {tally.used:,} used, {tally.left_out:,} left out")
    console.print()


def _print_tables(splits: Mapping[str, Split]) -> None:
    header = ["Split", "Images", "Boxes", "Crowds", "Most in one"]
    print_table(header, [_split_row(name, split) for name, split in splits.items()])
    header = ["Split", "Image: least / median / most", "Box: least / median / most"]
    print_table(header, [_sizes_row(name, split) for name, split in splits.items()])

    # Under CocoDataset, each split has its own list of classes.
    counts: dict[str, dict[str, int]] = defaultdict(lambda: dict.fromkeys(splits, 0))
    for name, split in splits.items():
        for class_name, count in zip(split.classes, split.class_counts().tolist(), strict=True):
            counts[class_name][name] = count
    print_table(["Class", *splits], [(name, *row.values()) for name, row in counts.items()])


def _split_row(name: str, split: Split) -> tuple:
    return (
        name,
        len(split.images),
        int((~split.crowd).sum()),
        int(split.crowd.sum()),
        int(np.bincount(split.img_inds[~split.crowd], minlength=1).max()),
    )


def _sizes_row(name: str, split: Split) -> tuple:
    bboxes = split.bboxes[~split.crowd]
    return name, _spread(split.img_sizes()), _spread(bboxes[:, 2:] - bboxes[:, :2])


def _spread(sizes: np.ndarray) -> str:
    """The smallest, the median and the largest of sizes (n, 2)."""
    if not len(sizes):
        return ""
    ranks = [0, len(sizes) // 2, len(sizes) - 1]
    order = (sizes[:, 0] * sizes[:, 1]).argpartition(ranks)[ranks]
    return " / ".join(f"{width:.0f}x{height:.0f}" for width, height in sizes[order])


@click.command()
@click.argument("data", type=click.Path(exists=True))
@click.option("--images/--no-images", default=True, help="Decode every image too (default).")
@click.option("--masks", is_flag=True, help="Require a mask of every object.")
@click.option("--all", "everything", is_flag=True, help="List every case, not the first ten.")
def check(data: str, images: bool, masks: bool, everything: bool) -> None:
    """Report the classes, sizes and problems of DATA.

    DATA is a folder, a YOLO data.yaml or obj.data, a COCO file, or a config.
    """
    if data.endswith(".py"):
        problems = check_config(data, images)
    else:
        _, problems = check_data(data, images, masks)
    conclude(problems, everything)
