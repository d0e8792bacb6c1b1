"""`mmdet-ext init`: a config whose sizes, limits and schedule come from the data and the device."""

import math
import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

import mmdet_ext
from mmdet_ext.cli.console import unused_name
from mmdet_ext.data.checks import unsafe_text
from mmdet_ext.data.source import Source, refuse

SMALL_BOX = 10  # pixels; the input grows, up to twice its usual side, to keep most boxes above it

TEMPLATE = """\
# Written by `mmdet-ext init`. `mim train mmdet` runs it, from any folder.
_base_ = {base!r}  # the rest of the settings; keep the two files together

source = {source!r}
classes = {classes!r}
scale = {plan.scale}  # the longer and the shorter side of the input

model = dict(
    bbox_head=dict(num_classes=len(classes)),{mask_head}
    test_cfg=dict({limits}),
)

load, pack = dict(type="LoadImageFromFile"), dict(type="PackDetInputs")
resize = dict(type="Resize", scale=scale, keep_ratio=True)
flip = dict(type="RandomFlip", prob=0.5)
train_pipeline = [load, dict(type="LoadAnnotations", with_mask={masks}), resize, flip, pack]
test_pipeline = [load, resize, dict(type="LoadAnnotations"), pack]

files = dict(source=source, seed={seed}, metainfo=dict(classes=classes))
train_dataloader = dict(
    batch_size={plan.batch},
    num_workers={plan.workers},
    dataset=dict(**files, pipeline=train_pipeline),
)
val_dataloader = dict(dataset=dict(**files, pipeline=test_pipeline))
val_evaluator = dict(source=source, seed={seed}, metric={metric!r}, classwise=True)
test_dataloader, test_evaluator = val_dataloader, val_evaluator

train_cfg = dict(max_epochs={plan.epochs}, val_interval={val_interval})
default_hooks = dict(
    checkpoint=dict(interval={save_interval}, save_best="coco/{metric[0]}_mAP"),
    logger=dict(interval=10),
)
"""
MASK_HEAD = """
    mask_head=dict(
        type="FCNMaskHead", in_channels=32, conv_out_channels=16, num_classes=len(classes)
    ),
    train_cfg=dict(mask_regions=24),"""


class Plan(NamedTuple):
    scale: tuple[int, int]
    detections: int
    batch: int
    workers: int
    epochs: int


def make_plan(source: Source, corners: bool, gpu: bool) -> Plan:
    train = source.splits["train"]
    extents = train.img_sizes()
    long, short = np.median(extents.max(1)), np.median(extents.min(1))
    sides = np.sqrt((train.bboxes[:, 2:] - train.bboxes[:, :2]).prod(1))
    small = np.percentile(sides / extents.max(1)[train.img_inds], 10)  # of the longer side
    usual = 800 if gpu else 320
    side = max(min(long, np.clip(SMALL_BOX / small, usual, 2 * usual)), 128)
    most = max(np.bincount(split.img_inds, minlength=1).max() for split in source.splits.values())
    images_seen = (2500 if corners else 1600) * (15 if gpu else 1)
    return Plan(
        scale=(round(side), max(round(side * short / long), 32)),
        detections=max(100, 50 * math.ceil(1.5 * most / 50)),
        batch=min(8 if gpu else 2 if corners else 4, len(train.images)),
        workers=min(4, os.cpu_count() or 1) if gpu else 0,  # on a CPU the model needs every core
        epochs=int(np.clip(round(images_seen / len(train.images)), 12 if gpu else 3, 300)),
    )


def write_config(
    data: str, source: Source, model: str, masks: bool, seed: int, epochs: int | None, gpu: bool
) -> Path:
    """Write a new config in the current folder, under a name that no run has.

    Its base is a copy, so that it means the same wherever and whichever mmdet_ext is installed.
    """
    from mmengine import Config

    corners, path = model == "centripetalnet", Path(os.path.abspath(os.path.expanduser(data)))
    plan = make_plan(source, corners, gpu)
    plan = plan._replace(epochs=epochs or plan.epochs)
    count = plan.detections
    limits = f"corner_topk={count}, max_pairs={10 * count}" if corners else f"nms_pre={10 * count}"
    refuse(unsafe_text(str(Path.cwd()), [str(Path.cwd())]))
    stem = re.sub(r"[^\w-]+", "_", path.stem) + f"_{model}" + "_mask" * masks
    name = unused_name(stem, (".", ".py"), (".", "_base.py"), ("runs", ""))
    text = TEMPLATE.format(
        base=f"{name}_base.py",
        source=str(path),
        classes=source.classes,
        plan=plan,
        mask_head=MASK_HEAD * masks,
        limits=f"{limits}, max_per_img={count}",
        masks=masks,
        seed=seed,
        metric=["segm", "bbox"] if masks else ["bbox"],
        val_interval=math.ceil(plan.epochs / 4),
        save_interval=math.ceil(plan.epochs / 12),
    )
    base: dict = {}
    for part in (f"{model}/_{model}_r18.py", "_base_/datasets/folder.py"):
        base |= Config.fromfile(mmdet_ext.config_path(part)).to_dict()
    Config(base).dump(f"{name}_base.py")
    Path(f"{name}.py").write_text(text, encoding="utf-8")
    return Path(f"{name}.py")
