"""CentripetalNet beside stock's: parts, and whole steps. Batch 1, fp32, 80 classes."""

from functools import partial
from pathlib import Path

import torch
from mmdet.models import CentripetalHead as StockHead
from mmdet.registry import MODELS
from mmengine import ConfigDict
from mmengine.hub import get_config
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.measure import compare, predict, train_step
from benchmarks.report import Rows, run_table
from benchmarks.scenes import Scene, map_sizes, random_scene, read_scenes
from mmdet_ext.analysis.timing import Work
from mmdet_ext.analysis.twins import on_stock
from mmdet_ext.functional.corner.targets import keypoint_targets
from mmdet_ext.models.unpack import concat_gt

RECIPE = "mmdet::centripetalnet/centripetalnet_hourglass104_16xb6-crop511-210e-mstest_coco.py"
RESNET = dict(
    backbone=dict(type="ResNet", depth=50, norm_eval=False),
    neck=dict(type="FinestLevelFPN", in_channels=[256, 512, 1024, 2048], out_channels=256),
    bbox_head=dict(num_feat_levels=1),
)


def twins(changes: dict, head_alone: bool, device: str) -> list[nn.Module]:
    """Our model and stock's, with the same weights. A new backbone replaces the recipe's whole."""
    recipe = get_config(RECIPE).model
    model = dict(recipe) | changes
    for key in ("bbox_head", "test_cfg"):
        model[key] = ConfigDict(dict(recipe[key]) | changes.get(key, {}))
    if head_alone:
        model = dict(model["bbox_head"], test_cfg=model["test_cfg"])
    ours, stock = (MODELS.build(settings).to(device) for settings in (model, on_stock(model)))
    stock.load_state_dict(ours.state_dict())
    return [ours, stock]


def make_busy(head: nn.Module) -> None:
    """Make corners share two classes and point about 100 pixels in, so that many pairs form."""
    for kind in ("tl", "br"):
        getattr(head, f"{kind}_heat")[-1].get_submodule("1.conv").bias.data[:2] += 3
        getattr(head, f"{kind}_centripetal_shift")[-1].get_submodule("1.conv").bias.data += 3.2


def arithmetic(module: nn.Module, work: Work) -> int:
    """Floating-point operations, with those of mmcv's convolution, which torch cannot see."""
    unseen = []

    def count(conv: nn.Module, _: object, output: torch.Tensor) -> None:
        passes = 3 if output.requires_grad else 1
        unseen.append(2 * passes * conv.weight.numel() * output[:, 0].numel())

    convs = [m for m in module.modules() if type(m).__name__ == "DeformConv2d"]
    hooks = [conv.register_forward_hook(count) for conv in convs]
    with FlopCounterMode(display=False) as counter:
        work()
    for hook in hooks:
        hook.remove()
    counts = counter.get_flop_counts()["Global"]
    # In stock, the only matrix products are those inside that convolution.
    return sum(n for op, n in counts.items() if not convs or "mm" not in str(op)) + sum(unseen)


def step(scenes: list[Scene], changes: dict, device: str, *, train: bool, head_alone: bool) -> dict:
    models = [model.train(train) for model in twins(changes, head_alone, device)]
    for model in models:
        make_busy(model if head_alone else model.bbox_head)
    samples = [scene.sample(device) for scene in scenes]
    inputs = torch.randn(len(scenes), 3, *scenes[0].shape, device=device)
    if head_alone:
        shape = (len(scenes), 256, *map_sizes(scenes[0].shape, [4])[0])
        stacks = range(models[0].num_feat_levels)
        inputs = [torch.randn(shape, device=device).relu().requires_grad_(train) for _ in stacks]
    works = [partial(train_step if train else predict, m, inputs, samples) for m in models]
    flops = []

    def count(model: nn.Module, work: Work) -> None:
        flops.append(arithmetic(model, work))

    warm = [partial(count, *pair) for pair in zip(models, works, strict=True)]
    slow = train and scenes[0].shape[0] > 255  # stock takes most of a minute
    row = compare(works, device, 1 if slow else 3, warm)
    return row | {"Times less arithmetic": flops[1] / flops[0]}


def targets(scenes: list[Scene], count: int, device: str) -> dict:
    stock, shapes = StockHead(80, 8, 1, 0), ((1, 80, 128, 128), (511, 511))
    truths = [scene.truth(device) for scene in scenes]
    truth = truths[0].cat(truths)[:count]
    works = [
        lambda: keypoint_targets(concat_gt([truth], [{}], 80), (1, -1), *shapes),
        lambda: stock.get_targets([truth.bboxes], [truth.labels], *shapes, False, True, True),
    ]
    return compare(works, device, rounds=5)


def rows(data: Path, device: str) -> Rows:
    file, shape = data / "coco/instances_val2017_subset.json", (511, 511)
    made_up = (random_scene(shape, 8, seed) for seed in range(200))
    scenes = [scene.resized(shape) for scene in (read_scenes(file) if file.exists() else made_up)]
    for count in (100, 1000):
        yield f"Targets for {count:,} boxes", partial(targets, scenes, count, device)
    usual = next(scene for scene in scenes if len(scene.boxes) == 8)
    for name, scene, changes, train in [
        ("Head: forward, loss, backward", usual, {}, True),
        ("Head: the same, 300 boxes", random_scene(shape, 300), {}, True),
        ("Head: predict, through soft-NMS", usual, {}, False),
        ("Whole Hourglass-104: predict", usual, {}, False),
        ("Whole Hourglass-104: training step, 255 x 255", usual.resized((255, 255)), {}, True),
        ("Whole Hourglass-104: training step", usual, {}, True),
        ("Whole ResNet-50: predict", usual, RESNET, False),
        ("Whole ResNet-50: training step", usual, RESNET, True),
    ]:
        alone = name.startswith("Head")
        yield name, partial(step, [scene], changes, device, train=train, head_alone=alone)


if __name__ == "__main__":
    run_table("corner", rows)
