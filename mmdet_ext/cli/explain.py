"""`mmdet-ext explain`: which priors each box gets, or what a CentripetalNet sees."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mmcv
import torch
from mmdet.registry import MODELS
from mmengine import Config, init_default_scope

from mmdet_ext import viz
from mmdet_ext.analysis.explain import (
    ATSS_CELLS,
    Rule,
    by_size_class,
    explain_image,
    gt_of,
    rules_of,
)
from mmdet_ext.apis.configs import build_records, load_config
from mmdet_ext.cli.console import console, print_table, with_progress
from mmdet_ext.data.dataset import FolderDataset
from mmdet_ext.data.source import read_source
from mmdet_ext.data.wrappers import inner_dataset
from mmdet_ext.engine.model_file import read_description
from mmdet_ext.engine.run_files import run_checkpoint, run_config
from mmdet_ext.engine.trained_model import find_model_file, model_file_config
from mmdet_ext.errors import UserError
from mmdet_ext.models import CentripetalHead
from mmdet_ext.models.dense.core import DenseCore
from mmdet_ext.new_names import new_folder
from mmdet_ext.viz.selection import draw_selection, draw_thresholds


def explain(target: str, checkpoint: str | Path | None, data: str | None, pictures: int) -> None:
    """``target`` is a config, a run's folder or a model file."""
    is_run = Path(target).is_dir()
    if model_file := find_model_file(Path(target)):
        config_file = model_file
        checkpoint = checkpoint or model_file
        config = model_file_config(read_description(model_file))
        init_default_scope("mmdet")
    else:
        config_file = run_config(target) if is_run else Path(target)
        config = load_config(config_file)
    head_cfg = config.model.get("bbox_head")
    head = head_cfg and MODELS.build(dict(head_cfg, train_cfg=config.model.get("train_cfg")))
    is_dense = isinstance(head, DenseCore) and not head.uncovered()
    if not is_dense and not isinstance(head, CentripetalHead):
        raise UserError(
            f"{target} is no RetinaNet, FCOS, ATSS or CentripetalNet that mmdet_ext runs."
        )
    if not is_dense and checkpoint is None and not is_run:
        raise UserError(f"{target} is a CentripetalNet, which has no priors. Add --checkpoint.")

    dataset = _train_records(target, config, data)
    images = [dataset.get_data_info(index) for index in range(len(dataset))]
    shown = [image for image in images if len(gt_of(image).bboxes)][:pictures]
    if is_dense:
        folder = new_folder("explained", config_file.stem)
        rules = rules_of(head)
        pipeline = inner_dataset(config.test_dataloader).pipeline
        _report_positives(images, rules, pipeline, dataset.metainfo["classes"], folder)
        _draw_positives(shown, rules, pipeline, folder)
    else:
        checkpoint = checkpoint or run_checkpoint(target)
        folder = new_folder("explained", config_file.stem)
        _draw_corners(shown, config, checkpoint, folder)
    console.print(f"The pictures are in {folder}")


def _train_records(target: str, config: Config, data: str | None) -> Any:
    if data is not None:
        metainfo = dict(classes=read_source(data).classes)
        return FolderDataset(data, "train", check_images=False, metainfo=metainfo)
    if "train_dataloader" not in config:
        raise UserError(f"{target} names no data. Add --data with a folder of labeled images.")
    return build_records(config.train_dataloader)


def _report_positives(
    images: list[dict], rules: dict[str, Rule], pipeline: list, classes: Sequence[str], folder: Path
) -> None:
    """Print the positives by box size, and list the boxes without any in a file."""
    list_file = folder / "without_positives.csv"
    rule_names = list(rules)
    bboxes = []
    counts = []
    with list_file.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["rule", "image", "class", "x1", "y1", "x2", "y2"])
        for image in with_progress(images, len(images), "Assigning"):
            explanation = explain_image(image, rules, pipeline)
            bboxes.append(explanation.gt.bboxes)
            counts.append(explanation.num_positives())
            original = gt_of(image)
            for rule_ind, gt_ind in (counts[-1] == 0).nonzero().tolist():
                name = classes[int(original.labels[gt_ind])]
                bbox = [round(value, 1) for value in original.bboxes[gt_ind].tolist()]
                writer.writerow([rule_names[rule_ind], image["img_path"], name, *bbox])

    rows = []
    for title, by_rule in by_size_class(torch.cat(bboxes), torch.cat(counts, 1)).items():
        cells = [f"{count.float().mean():.1f} ({(count == 0).sum()})" for count in by_rule]
        rows.append([title, by_rule.shape[1], *cells])
    console.print("Mean positives of a training box, and in brackets the boxes that get none:")
    print_table(["Size in input", "Boxes", *rule_names], rows)
    console.print(f"Those boxes are listed in {list_file}")


def _draw_positives(
    images: list[dict], rules: dict[str, Rule], pipeline: list, folder: Path
) -> None:
    for number, image in enumerate(images, 1):
        input_size, gt, targets = explain_image(image, rules, pipeline)
        pixels = mmcv.imresize(mmcv.imread(image["img_path"], channel_order="rgb"), input_size)
        draw_selection(pixels, gt.bboxes, targets).savefig(folder / f"{number}_positives.png")
        pyramid = targets["ATSS"].pyramid
        thresholds = draw_thresholds(pyramid, gt.bboxes, ATSS_CELLS * pyramid.num_base_priors)
        thresholds.savefig(folder / f"{number}_thresholds.png")


def _draw_corners(images: list[dict], config: Config, checkpoint: str | Path, folder: Path) -> None:
    for number, image in enumerate(images, 1):
        seen = viz.inspect_corners(config, checkpoint, image["img_path"])
        viz.draw_heatmaps(seen).savefig(folder / f"{number}_heatmaps.png")
        viz.draw_cross_stars(seen).savefig(folder / f"{number}_cross_stars.png")
        if seen.has_shifts:
            viz.draw_shifts(seen).savefig(folder / f"{number}_shifts.png")
