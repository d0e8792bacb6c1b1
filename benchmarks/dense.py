"""RetinaNet, FCOS and ATSS beside stock's. Batch 2 at 800 x 1344, fp32, 80 classes."""

import re
from collections.abc import Callable, Iterator
from functools import partial

import torch
from mmdet.registry import MODELS
from mmengine import Config
from mmengine.registry import init_default_scope
from torch import Tensor, nn
from torch.profiler import profile
from torchvision.ops import box_iou

from benchmarks.measure import ROOT, backward, compare, options, predict, report, train_step
from benchmarks.scenes import Scene, map_sizes, random_scene, read_scenes
from mmdet_ext.models.twins import on_stock
from mmdet_ext.timing import Work

SHAPE, PADDED = (800, 1333), (800, 1344)
FAMILIES = {"RetinaNet": "retinanet", "FCOS": "fcos", "ATSS": "atss"}


def twins(family: str, device: str, depth: int = 18) -> list[nn.Module]:
    """Our model, and stock's with stock's assigner, with the same weights."""
    name = FAMILIES[family]
    model = Config.fromfile(ROOT / f"configs/{name}/{name}_r50_fpn_1x_coco.py").model
    model.backbone.update(depth=depth, init_cfg=None)
    model.neck.in_channels = [n // (4 if depth == 18 else 1) for n in model.neck.in_channels]
    models = [MODELS.build(settings).to(device) for settings in (model, on_stock(model))]
    models[0].bbox_head.init_weights()
    models[1].load_state_dict(models[0].state_dict())
    return models


@torch.no_grad()
def realistic_outputs(head: nn.Module, scenes: list[Scene], device: str) -> list[list[Tensor]]:
    """Maps as a trained head gives them: scores that fall with a prior's IoU, and noisy boxes."""
    sizes = map_sizes(PADDED)
    pyramid = head.pyramid([torch.empty(0, 0, *size, device=device) for size in sizes])
    priors, every = pyramid.priors.boxes, torch.arange(pyramid.total, device=device)
    images = []
    for scene in scenes:
        truth = scene.truth(device)
        best = [box_iou(some, truth.bboxes).max(1) for some in priors.split(10_000)]
        overlap, box = (torch.cat(parts) for parts in zip(*best, strict=True))
        logits = torch.randn(pyramid.total, 80, device=device) * 0.8 - 6.5
        logits += 4 * overlap[:, None]
        logits[every, truth.labels[box]] += 10 * overlap.sqrt()
        boxes = truth.bboxes[box]
        boxes = boxes + 0.08 * torch.randn_like(boxes) * (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)
        code = head.regression().encode(pyramid, every, boxes).nan_to_num()
        code = code.clamp_min(0.1) if "FCOS" in type(head).__name__ else code
        images.append([logits, code, torch.randn_like(logits[:, :1])][: head.outputs])
    return [
        [
            level.reshape(len(scenes), *size, -1).permute(0, 3, 1, 2).contiguous()
            for level, size in zip(
                torch.stack(rows).split(pyramid.priors.counts, 1), sizes, strict=True
            )
        ]
        for rows in zip(*images, strict=True)
    ]


def loss_and_backward(head: nn.Module, batches: list[tuple]) -> None:
    for outputs, truths, metas in batches:
        leaves = [[level.detach().requires_grad_() for level in output] for output in outputs]
        backward(head.loss_by_feat(*leaves, truths, metas))


def decode(head: nn.Module, batches: list[tuple]) -> None:
    for outputs, _, metas in batches:
        head.predict_by_feat(*outputs, batch_img_metas=metas, rescale=True)


def part_rows(
    family: str, loads: dict[str, list[Scene]], device: str, wanted: Callable
) -> Iterator[dict]:
    heads = [model.bbox_head for model in twins(family, device)]
    for load, scenes in loads.items():
        batches = []
        for work, title in [
            (loss_and_backward, "targets, loss, backward"),
            (decode, "decoding, NMS"),
        ]:
            if not wanted(name := f"{family}: {title}; {load}"):
                continue
            for start in range(2 * len(batches), len(scenes), 2):
                pair = scenes[start : start + 2]
                samples = [scene.sample(device, PADDED) for scene in pair]
                truths, metas = [s.gt_instances for s in samples], [s.metainfo for s in samples]
                batches.append((realistic_outputs(heads[0], pair, device), truths, metas))
            works = [partial(work, head.train(work is not decode), batches) for head in heads]
            row = compare(name, works, device, rounds=1 if family == "RetinaNet" else 3)
            yield row | {key: row[key] / len(batches) for key in ("Ours, ms", "Stock, ms")}


def convolution_share(work: Work, device: str) -> float:
    with profile() as trace:
        work()
    kind = "device_time" if device.startswith("cuda") else "cpu_time"
    events = trace.key_averages()
    convs = ("aten::convolution", "aten::convolution_backward")
    inside = sum(getattr(event, f"{kind}_total") for event in events if event.key in convs)
    return 100 * inside / sum(getattr(event, f"self_{kind}_total") for event in events)


def whole_rows(scenes: list[Scene], device: str, wanted: Callable) -> Iterator[dict]:
    inputs = torch.randn(2, 3, *PADDED, device=device)
    samples = [scene.sample(device, PADDED) for scene in scenes[:2]]
    for depth in (18, 50):
        for title, step in [("training step", train_step), ("prediction", predict)]:
            if wanted(name := f"Whole ATSS, ResNet-{depth}: {title}; COCO's mix"):
                models = [model.train(step is train_step) for model in twins("ATSS", device, depth)]
                works = [partial(step, model, inputs, samples) for model in models]
                row = compare(name, works, device, rounds=1)
                yield row | {"Convolutions in ours, %": convolution_share(works[0], device)}


if __name__ == "__main__":
    args = options(__doc__)
    init_default_scope("mmdet")
    torch.manual_seed(0)
    if args.data.exists():
        coco = read_scenes(args.data / "coco/instances_val2017_subset.json")
        mix = [scene.resized(SHAPE) for scene in coco if len(scene.boxes)][:12]
        crowded = max(read_scenes(args.data / "dense/trees.json"), key=lambda s: len(s.boxes))
    else:
        mix, crowded = [random_scene(SHAPE, 8, i) for i in range(12)], random_scene(SHAPE, 574)
    loads = {"COCO's mix": mix, "574 boxes": [crowded.resized(SHAPE)] * 2}
    wanted = partial(re.search, args.only)
    rows = [row for family in FAMILIES for row in part_rows(family, loads, args.device, wanted)]
    report("dense", [*rows, *whole_rows(mix, args.device, wanted)], args)
