"""CentripetalNet beside stock's: parts, and whole steps. Batch 1, fp32, 80 classes."""

from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from mmcv.ops import DeformConv2d
from mmdet.models import CentripetalHead as StockHead
from mmengine import ConfigDict
from mmengine.hub import get_config
from mmengine.structures import InstanceData
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.measure import compare, predict, train_step
from benchmarks.report import Rows, run_table
from benchmarks.scenes import Scene, map_sizes, random_scene, read_scenes
from mmdet_ext.analysis.timing import Work
from mmdet_ext.analysis.twins import build_twins
from mmdet_ext.functional.corner.keypoints import CORNERS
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
    model_cfg = dict(recipe) | changes
    for key in ("bbox_head", "test_cfg"):
        model_cfg[key] = ConfigDict(dict(recipe[key]) | changes.get(key, {}))
    if head_alone:
        model_cfg = dict(model_cfg["bbox_head"], test_cfg=model_cfg["test_cfg"])
    return [model.to(device) for model in build_twins(model_cfg, init_weights=False)]


def make_busy(head: nn.Module) -> None:
    """Make corners share two classes and point about 100 pixels in, so that many pairs form."""
    for kind in CORNERS:
        getattr(head, f"{kind}_heat")[-1][-1].conv.bias.data[:2] += 3
        getattr(head, f"{kind}_centripetal_shift")[-1][-1].conv.bias.data += 3.2


def count_flops(module: nn.Module, work: Work) -> int:
    """Floating-point operations, with those of mmcv's convolution, which torch cannot see."""
    deform_flops = []

    def count_deform(conv: nn.Module, _: object, output: torch.Tensor) -> None:
        num_passes = 3 if output.requires_grad else 1
        deform_flops.append(2 * num_passes * conv.weight.numel() * output[:, 0].numel())

    deform_convs = [layer for layer in module.modules() if isinstance(layer, DeformConv2d)]
    hooks = [conv.register_forward_hook(count_deform) for conv in deform_convs]
    with FlopCounterMode(display=False) as counter:
        work()
    for hook in hooks:
        hook.remove()
    flops_by_op = counter.get_flop_counts()["Global"]
    if deform_convs:  # stock's only matrix products are inside that convolution, and counted above
        flops_by_op = {op: flops for op, flops in flops_by_op.items() if "mm" not in str(op)}
    return sum(flops_by_op.values()) + sum(deform_flops)


def step(scenes: list[Scene], changes: dict, device: str, *, train: bool, head_alone: bool) -> dict:
    """A row for a training step or a prediction, of the head or of the whole model."""
    models = [model.train(train) for model in twins(changes, head_alone, device)]
    for model in models:
        make_busy(model if head_alone else model.bbox_head)
    samples = [scene.sample(device) for scene in scenes]
    height, width = scenes[0].shape
    if head_alone:
        feat_h, feat_w = map_sizes((height, width), [4])[0]
        inputs = [
            torch.randn(len(scenes), 256, feat_h, feat_w, device=device)
            .relu()
            .requires_grad_(train)
            for _ in range(models[0].num_feat_levels)
        ]
    else:
        inputs = torch.randn(len(scenes), 3, height, width, device=device)
    works = [partial(train_step if train else predict, model, inputs, samples) for model in models]
    with patch("mmdet_ext.ops.conv.winograd_is_faster", return_value=False):  # as on a GPU
        our_flops = count_flops(models[0], works[0])
    stock_flops = []  # counted while it warms up, since stock takes most of a minute
    warm_ups = [works[0], lambda: stock_flops.append(count_flops(models[1], works[1]))]
    is_slow = train and height > 255
    row = compare(works, device, 1 if is_slow else 3, warm_ups)
    return row | {"Times less arithmetic": stock_flops[0] / our_flops}


def targets(scenes: list[Scene], num_gts: int, device: str) -> dict:
    """A row for the targets of one image with the first ``num_gts`` boxes of the scenes."""
    stock = StockHead(num_classes=80, in_channels=8, num_feat_levels=1, corner_emb_channels=0)
    feat_shape = (1, 80, 128, 128)
    input_shape = (511, 511)
    gt = InstanceData.cat([scene.truth(device) for scene in scenes])[:num_gts]
    works = [
        lambda: keypoint_targets(
            concat_gt([gt], [{}], 80), CORNERS, feat_shape, input_shape, gt.bboxes.device
        ),
        lambda: stock.get_targets(
            [gt.bboxes],
            [gt.labels],
            feat_shape,
            input_shape,
            with_guiding_shift=True,
            with_centripetal_shift=True,
        ),
    ]
    return compare(works, device, rounds=5)


def rows(data: Path, device: str) -> Rows:
    file = data / "coco/instances_val2017_subset.json"
    shape = (511, 511)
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
