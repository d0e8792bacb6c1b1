"""Writing the config of a run on a user's data."""

import math
import os
import re
import tempfile
from dataclasses import replace
from gettext import ngettext
from pathlib import Path

import torch
from mmengine import Config

import mmdet_ext
from mmdet_ext.apis.fine_tune import model_for, options_for
from mmdet_ext.apis.gpu_settings import gpu_settings
from mmdet_ext.apis.pace import Pace, measure_pace
from mmdet_ext.apis.plan import LONG_BUDGET, NUM_EVALUATIONS, Options, Plan, make_plan
from mmdet_ext.apis.reporter import Reporter
from mmdet_ext.data.checks import unsafe_text
from mmdet_ext.data.source import Source, refuse
from mmdet_ext.engine.fine_tune_hook import start_from
from mmdet_ext.engine.trained_model import TrainedModel
from mmdet_ext.errors import UserError
from mmdet_ext.models.timm_backbone import TimmBackbone
from mmdet_ext.new_names import unused_name

BACKBONE_STRIDES = (4, 8, 16, 32)
NUM_CHECKPOINTS = 12  # in a run; the last three are kept
MIN_STEPS = 40  # a budget must hold more than the warm-up

TEMPLATE = """\
# Written by mmdet-ext. To train it, give this file to `mmdet-ext train` or `mim train mmdet`.
_base_ = {base!r}  # the rest of the settings; keep the two files together

source = {source!r}
classes = {classes!r}
image_size = {plan.image_size}  # the longer side of an image in the input
{model}
pack = dict(type="PackDetInputs")
crop = dict(
    type="RandomObjectCrop",
    image_size=image_size,
    crop_size={plan.crop_size},
    class_counts={class_counts},
    flip_prob={flip_prob},  # 0 is better if one class is the mirror image of another
    mosaic_prob={plan.mosaic_prob},
    degrade_prob={plan.degrade_prob},  # blur, haze and noise; 0 is better if they change a class
    with_mask={masks},
)
train_pipeline = [dict(type="LoadCachedImage", image_size=image_size), crop, pack]
resize = dict(
    type="Resize", scale=(image_size, image_size), keep_ratio=True, interpolation={interpolation!r}
)
test_pipeline = [dict(type="LoadImageFromFile"), resize, dict(type="LoadAnnotations"), pack]

files = dict(source=source, seed={seed}, metainfo=dict(classes=classes))
train_dataloader = dict(
    batch_size={plan.batch_size},
    num_workers={num_workers},
    persistent_workers={persistent_workers},
    sampler=dict(epoch_size={plan.epoch_size}),
    dataset=dict(**files, pipeline=train_pipeline),
)
val_dataloader = dict(dataset=dict(**files, pipeline=test_pipeline))
val_evaluator = dict(source=source, seed={seed}, metric={metrics!r})
{test}

train_cfg = dict(max_epochs={plan.epochs}, val_interval={val_interval})
default_hooks = dict(checkpoint=dict(interval={save_interval}, save_best="coco/{metrics[0]}_mAP"))
randomness = dict(seed={seed})
"""
TEST_ON_VAL = "test_dataloader, test_evaluator = val_dataloader, val_evaluator"
TEST_ON_TEST = """\
test_dataloader = dict(dataset=dict(**files, split="test", pipeline=test_pipeline))
test_evaluator = dict(**val_evaluator, split="test")"""
NEW_MODEL = """\
channels = {channels}

model = dict(
    data_preprocessor=dict(mean={mean}, std={std}),
    backbone=dict(model_name={plan.backbone!r}, out_strides={out_strides}),
{neck_and_head}
)
"""
FINE_TUNED_MODEL = "# The model, and the weights that it starts from, are in the base.\n"
DENSE_PARTS = """\
    neck=dict(in_channels={in_channels}, out_channels=channels, num_outs={num_levels}),
    bbox_head=dict(
        num_classes=len(classes),
        in_channels=channels,
        feat_channels=channels,
        {levels},
    ),
    test_cfg=dict({limits}),"""
CORNER_PARTS = """\
    neck=dict(in_channels={in_channels}, out_channels=channels),
    bbox_head=dict(
        num_classes=len(classes),
        in_channels=channels,
        feat_channels=channels,
        pool_channels=channels // 2,
    ),
    test_cfg=dict({limits}),"""
MASK_PARTS = """
    mask_head=dict(
        type="FCNMaskHead", in_channels=channels, conv_out_channels=16, num_classes=len(classes)
    ),
    train_cfg=dict(mask_regions=8, mask_corner_topk=40),"""


def init_config(
    data: str | Path, options: Options, start: TrainedModel | None, reporter: Reporter
) -> Path:
    """Check the data, and write a config for it in the current folder, under a new name."""
    source = reporter.check_data(str(data), options.masks, options.seed)
    if start is not None:
        options = options_for(start, options, source)
    plan = plan_run(data, source, options, start)
    stem = config_stem(data, plan, options.masks)
    name = unused_name(stem, (".", ".py"), (".", "_base.py"), ("runs", ""))
    config_file = write_config(Path(f"{name}.py"), data, source, options, plan, start)
    model = f"{plan.model} on {plan.backbone}" if start is None else start.weights_file
    epochs = f"{plan.epochs} {ngettext('epoch', 'epochs', plan.epochs)}"
    reporter.say(
        f"Wrote {config_file}: {model}, images at {plan.image_size} pixels, {epochs} "
        f"of {plan.epoch_size:,} crops of {plan.crop_size} pixels."
    )
    earlier = Path(f"{stem}.py")
    if earlier != config_file and earlier.exists():
        reporter.say(f"Note: {earlier} is not read. To train that one: mmdet-ext train {earlier}")
    return config_file


def config_stem(data: str | Path, plan: Plan, masks: bool) -> str:
    """A name for the config of this data and model, such as ``bccd_atss``."""
    data_name = re.sub(r"[^\w-]+", "_", _absolute(data).stem)
    return f"{data_name}_{plan.model}_mask" if masks else f"{data_name}_{plan.model}"


def plan_run(
    data: str | Path, source: Source, options: Options, start: TrainedModel | None = None
) -> Plan:
    """Choose the settings for this machine. With ``options.minutes``, a few steps are timed.

    Args:
        data: The data's folder or file.
        source: What ``read_source(data, options.seed)`` gives, once it has passed its checks.
        options: The user's choices.
        start: The model to fine-tune, if any.

    Returns:
        The plan to give to ``write_config``.
    """
    gpu = torch.cuda.is_available()
    plan = make_plan(source, options, gpu)
    if options.minutes is None:
        return plan
    seconds = 60 * options.minutes
    num_val_imgs = (NUM_EVALUATIONS + 1) * len(source.splits["val"].images)

    def pace_of(plan: Plan) -> Pace:
        with tempfile.TemporaryDirectory() as folder:
            trial = write_config(Path(folder, "trial.py"), data, source, options, plan, start)
            return measure_pace(Config.fromfile(trial))

    pace = pace_of(plan)
    may_grow = not gpu and start is None and not options.size and not options.backbone
    if may_grow and pace.steps_within(seconds, num_val_imgs) >= LONG_BUDGET * plan.num_steps:
        plan = make_plan(source, replace(options, size="s"), gpu)
        pace = pace_of(plan)
    num_steps = pace.steps_within(seconds, num_val_imgs)
    if num_steps < MIN_STEPS:
        least = math.ceil(pace.seconds(MIN_STEPS, num_val_imgs) / 6) / 10
        raise UserError(
            f"--minutes {options.minutes:g} is too short: the shortest run on this data takes "
            f"about {least:g} minutes here."
        )
    return plan.with_steps(num_steps)


def write_config(
    path: Path,
    data: str | Path,
    source: Source,
    options: Options,
    plan: Plan,
    start: TrainedModel | None = None,
) -> Path:
    """Write a config, and beside it ``NAME_base.py`` with the settings that suit any data.

    That base is a copy, so that the config means the same whichever mmdet_ext is installed.

    Args:
        path: The config's file.
        data, source, options, start: As in ``plan_run``.
        plan: Its result.

    Returns:
        ``path``.
    """
    refuse(unsafe_text(str(path.resolve().parent), [str(path.resolve().parent)]))
    base_path = path.with_name(f"{path.stem}_base.py")
    # On a CPU the model needs every core.
    num_workers = min(4, os.cpu_count() or 1) if torch.cuda.is_available() else 0
    has_test = "test" in source.splits and not source.splits["test"].crowd.all()
    text = TEMPLATE.format(
        base=base_path.name,
        source=str(_absolute(data)),
        classes=source.classes,
        plan=plan,
        class_counts=source.splits["train"].class_counts().tolist(),
        flip_prob=0.5 if plan.flips else 0.0,
        interpolation="area" if plan.shrinks_images else "bilinear",
        masks=options.masks,
        seed=options.seed,
        num_workers=num_workers,
        persistent_workers=num_workers > 0,  # which keeps their caches
        metrics=["segm", "bbox"] if options.masks else ["bbox"],
        val_interval=math.ceil(plan.epochs / NUM_EVALUATIONS),
        save_interval=math.ceil(plan.epochs / NUM_CHECKPOINTS),
        model=_new_model(plan, options.masks) if start is None else FINE_TUNED_MODEL,
        test=TEST_ON_TEST if has_test else TEST_ON_VAL,
    )
    shipped = Config.fromfile(mmdet_ext.config_path(f"{plan.model}/_{plan.model}_timm.py"))
    base = Config(shipped.to_dict())
    if start is not None:
        base.model = model_for(start, len(source.classes), options.masks, plan)
        start_from(base, start.weights_file)
    base.merge_from_dict(gpu_settings())
    base.dump(str(base_path))
    path.write_text(text, encoding="utf-8")
    return path


def _new_model(plan: Plan, masks: bool) -> str:
    """The lines of the config that describe a model on a timm backbone."""
    out_strides = [stride for stride in BACKBONE_STRIDES if stride >= plan.strides[0]]
    backbone = TimmBackbone(plan.backbone, out_strides)
    backbone.require_any_input_size()
    if plan.model == "centripetalnet":
        template = CORNER_PARTS + MASK_PARTS if masks else CORNER_PARTS
    else:
        template = DENSE_PARTS
    levels = f"strides={list(plan.strides)}"
    neck_and_head = template.format(
        in_channels=backbone.out_channels,
        num_levels=len(plan.strides),
        levels=levels if plan.model == "fcos" else f"anchor_generator=dict({levels})",
        limits=", ".join(f"{name}={limit}" for name, limit in plan.limits.items()),
    )
    mean, std = backbone.normalization()
    return NEW_MODEL.format(
        plan=plan,
        channels=plan.channels,
        mean=mean,
        std=std,
        out_strides=out_strides,
        neck_and_head=neck_and_head,
    )


def _absolute(data: str | Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(data)))
