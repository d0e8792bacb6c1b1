"""`mmdet-ext explain`: which priors each box gets, or what a CentripetalNet sees."""

import csv
import math
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import mmcv
import torch
from mmdet.registry import MODELS
from torch import Tensor

from mmdet_ext import viz
from mmdet_ext.apis.configs import build_records, inner_dataset, load_config
from mmdet_ext.cli.console import console, new_folder, print_table, with_progress
from mmdet_ext.data.records import DataError
from mmdet_ext.engine.run_files import run_checkpoint, run_config
from mmdet_ext.functional.batch import BatchGT
from mmdet_ext.functional.dense import selection
from mmdet_ext.functional.dense.pyramid import Lattice, Pyramid
from mmdet_ext.functional.dense.targets import Positives, Sampling
from mmdet_ext.models import CentripetalHead
from mmdet_ext.models.dense import parts
from mmdet_ext.models.dense.core import DenseCore
from mmdet_ext.viz.selection import draw_selection, draw_thresholds

SIZES = (8, 16, 32, 96)  # the limits of the size classes: the root of a box's area, in the input
Rule = tuple[Sampling, Lattice]


def explain(target: str, checkpoint: str | Path | None, pictures: int) -> None:
    config_file = Path(target) if Path(target).is_file() else run_config(target)
    config = load_config(config_file)
    head = MODELS.build(
        dict(
            config.model.get("bbox_head") or _no_head(target),
            train_cfg=config.model.get("train_cfg"),
        )
    )
    dataset = build_records(config.train_dataloader)
    images = [dataset.get_data_info(index) for index in range(len(dataset))]
    shown = [image for image in images if _truth(image, 1).bboxes.numel()][:pictures]
    if isinstance(head, CentripetalHead):
        if checkpoint is None and Path(target).is_file():
            raise DataError(f"{target} is a CentripetalNet, which has no priors. Add --checkpoint.")
        checkpoint = checkpoint or run_checkpoint(target)
        folder = new_folder("explained", config_file.stem)
        for number, image in enumerate(shown, 1):
            seen = viz.inspect_corners(config_file, checkpoint, image["img_path"])
            viz.draw_heatmaps(seen).savefig(folder / f"{number}_heatmaps.png")
            viz.draw_cross_stars(seen).savefig(folder / f"{number}_cross_stars.png")
            if seen.has_shifts:
                viz.draw_shifts(seen).savefig(folder / f"{number}_shifts.png")
    elif isinstance(head, DenseCore) and not head.uncovered():
        folder, rules = new_folder("explained", config_file.stem), _rules(head)
        steps = inner_dataset(config.test_dataloader).pipeline
        resize: Mapping = next((step for step in steps if step.type == "Resize"), {})
        _count_positives(images, rules, resize, dataset.metainfo["classes"], folder)
        for number, image in enumerate(shown, 1):
            size, truth, chosen = _select(image, rules, resize)
            pixels = mmcv.imresize(mmcv.imread(image["img_path"], channel_order="rgb"), size)
            draw_selection(pixels, truth.bboxes, chosen).savefig(folder / f"{number}_positives.png")
            topk = 9 * chosen["ATSS"][0].anchors
            draw_thresholds(chosen["ATSS"][0], truth.bboxes, topk).savefig(
                folder / f"{number}_thresholds.png"
            )
    else:
        _no_head(target)
    console.print(f"The pictures are in {folder}")


def _no_head(target: str) -> Any:
    raise DataError(f"{target} is no RetinaNet, FCOS, ATSS or CentripetalNet that mmdet_ext runs.")


def _rules(head: DenseCore) -> dict[str, Rule]:
    lattice = parts.lattice_of(head.prior_generator)
    assert lattice is not None
    points = lattice._replace(first_cell=lattice.first_cell[:, :1])
    limits = [-1, *(8.0 * stride for stride, _ in lattice.strides[:-1]), 1e8]
    ranges = list(pairwise(limits))
    return {
        "This config": (head.sampling_rule(), lattice),
        "ATSS": (Sampling(selection.AdaptiveSelection(9 * head.num_base_priors)), lattice),
        "IoU thresholds": (Sampling(selection.IoUSelection(0.5, 0.4, 0)), lattice),
        "Spatial and scale": (Sampling(selection.SpatialScaleSelection(ranges)), points),
        "Centre sampling": (Sampling(selection.SpatialScaleSelection(ranges, 1.5)), points),
    }


def _truth(image: dict, scale: Tensor | float) -> BatchGT:
    objects = [one for one in image["instances"] if not one["ignore_flag"]]
    boxes = torch.tensor([one["bbox"] for one in objects]).float().view(-1, 4) * scale
    labels = torch.tensor([one["bbox_label"] for one in objects]).long()
    return BatchGT(boxes, labels, torch.zeros_like(labels))


def _select(
    image: dict, rules: Mapping[str, Rule], resize: Mapping
) -> tuple[tuple[int, int], BatchGT, dict[str, tuple[Pyramid, Positives]]]:
    """The image's size in the input, its boxes there, and what each rule chooses for them."""
    original = size = image["width"], image["height"]
    if scale := resize.get("scale"):
        size = (
            mmcv.rescale_size(original, tuple(scale)) if resize.get("keep_ratio") else tuple(scale)
        )
    truth = _truth(image, (torch.tensor(size) / torch.tensor(original)).repeat(2))
    width, height = (32 * math.ceil(side / 32) for side in size)
    chosen = {}
    for name, (sampling, lattice) in rules.items():
        maps = [(math.ceil(height / y), math.ceil(width / x)) for x, y in lattice.strides]
        pyramid = Pyramid(lattice, maps, torch.device("cpu"))
        chosen[name] = pyramid, sampling(pyramid, truth, 1).positives
    return size, truth, chosen


def _count_positives(
    images: list[dict], rules: Mapping[str, Rule], resize: Mapping, classes: list[str], folder: Path
) -> None:
    sides, counts = [], []
    with (folder / "without_positives.csv").open("w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file)
        rows.writerow(["rule", "image", "class", "x1", "y1", "x2", "y2"])
        for image in with_progress(images, len(images), "Assigning"):
            _, truth, chosen = _select(image, rules, resize)
            sides.append((truth.bboxes[:, 2:] - truth.bboxes[:, :2]).prod(1).sqrt())
            counts.append(
                torch.stack(
                    [p.box.bincount(minlength=len(truth.bboxes)) for _, p in chosen.values()]
                )
            )
            original = _truth(image, 1).bboxes
            for rule, box in (counts[-1] == 0).nonzero().tolist():
                place = [round(value, 1) for value in original[box].tolist()]
                rows.writerow(
                    [list(rules)[rule], image["img_path"], classes[truth.labels[box]], *place]
                )
    group = torch.bucketize(torch.cat(sides), torch.tensor(SIZES), right=True)
    count = torch.cat(counts, 1)
    titles = [*(f"{low} to {high}" for low, high in pairwise((0, *SIZES))), f"from {SIZES[-1]}"]
    by_size = {title: count[:, group == index] for index, title in enumerate(titles)}
    console.print("Mean positives of a training box, and in brackets the boxes that get none:")
    print_table(
        ["Size in input", "Boxes", *rules],
        [
            (
                title,
                some.shape[1],
                *(f"{row.float().mean():.1f} ({(row == 0).sum()})" for row in some),
            )
            for title, some in (by_size | dict(all=count)).items()
            if some.numel()
        ],
    )
    console.print(f"Those boxes are listed in {folder / 'without_positives.csv'}")
