"""CentripetalNet beside stock's: parts, and whole steps. Batch 1, fp32, 80 classes."""

import re
from collections.abc import Callable, Iterator
from functools import partial

import torch
from mmdet.models import CentripetalHead as StockHead
from mmdet.registry import MODELS
from mmengine.hub import get_config
from mmengine.registry import init_default_scope
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.measure import compare, options, predict, report, train_step
from benchmarks.scenes import Scene, random_scene, read_scenes
from mmdet_ext.functional.corner_targets import keypoint_targets
from mmdet_ext.models.twins import on_stock
from mmdet_ext.models.unpack import batch_truth
from mmdet_ext.timing import Work

RECIPE = "mmdet::centripetalnet/centripetalnet_hourglass104_16xb6-crop511-210e-mstest_coco.py"
RESNET = dict(
    backbone=dict(type="ResNet", depth=50, norm_eval=False),
    neck=dict(type="FinestLevelFPN", in_channels=[256, 512, 1024, 2048], out_channels=256),
)


def twins(device: str, stacks: int = 2, **parts: dict) -> list[nn.Module]:
    """Our model and stock's, with the same weights."""
    model = dict(get_config(RECIPE).model) | parts
    model["bbox_head"] = dict(model["bbox_head"], num_feat_levels=stacks)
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


def rows(scene: Scene, device: str, only: str) -> Iterator[dict]:
    def step(
        name: str, make: Callable, train: bool, size: int = 511, boxes: Scene = scene
    ) -> Iterator[dict]:
        if not re.search(only, name):
            return
        torch.manual_seed(0)
        models, samples = make(), [boxes.resized((size, size)).sample(device)]
        inputs = torch.randn(1, 3, size, size, device=device)
        for model in models:
            make_busy(model.train(train).bbox_head)
        if name.startswith("Head"):
            models = [model.bbox_head for model in models]
            inputs = [
                torch.randn(1, 256, 128, 128, device=device).relu().requires_grad_(train)
                for _ in "ab"
            ]
        works = [partial(train_step if train else predict, m, inputs, samples) for m in models]
        flops = []
        row = compare(
            name,
            works,
            device,
            rounds=1 if train else 3,
            warm=[
                lambda m=m, w=w: flops.append(arithmetic(m, w))
                for m, w in zip(models, works, strict=True)
            ],
        )
        yield row | {"Times less arithmetic": flops[1] / flops[0]}

    hourglass, resnet = partial(twins, device), partial(twins, device, 1, **RESNET)
    yield from step("Head: forward, loss, backward", hourglass, True)
    yield from step(
        "Head: the same, 300 boxes", hourglass, True, boxes=random_scene((511, 511), 300)
    )
    yield from step("Head: predict, through soft-NMS", hourglass, False)
    yield from step("Whole Hourglass-104: predict", hourglass, False)
    yield from step("Whole Hourglass-104: training step, 255 x 255", hourglass, True, 255)
    yield from step("Whole ResNet-50: predict", resnet, False)
    yield from step("Whole ResNet-50: training step", resnet, True)


def target_rows(scenes: list[Scene], device: str, only: str) -> Iterator[dict]:
    stock, shapes = StockHead(80, 8, 1, 0), ((1, 80, 128, 128), (511, 511))
    truths = [scene.resized(shapes[1]).truth(device) for scene in scenes]
    for count in (100, 1000):
        if re.search(only, name := f"Targets for {count:,} boxes"):
            truth = truths[0].cat(truths)[:count]
            works = [
                lambda t=truth: keypoint_targets(batch_truth([t], [{}], 80), (1, -1), *shapes),
                lambda t=truth: stock.get_targets(
                    [t.bboxes], [t.labels], *shapes, False, True, True
                ),
            ]
            yield compare(name, works, device, rounds=15)


if __name__ == "__main__":
    args = options(__doc__)
    init_default_scope("mmdet")
    file = args.data / "coco/instances_val2017_subset.json"
    scenes = (
        read_scenes(file) if file.exists() else [random_scene((511, 511), 8, i) for i in range(200)]
    )
    typical = next(scene for scene in scenes if len(scene.boxes) == 8)
    measured = [
        *target_rows(scenes, args.device, args.only),
        *rows(typical, args.device, args.only),
    ]
    report("corner", measured, args)
