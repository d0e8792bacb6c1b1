"""The loss and the decoding of the dense heads beside stock's, at the size of COCO's recipes."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from mmengine import Config
from torch import Tensor, nn
from torchvision.ops import box_iou

from benchmarks.measure import backward, compare
from benchmarks.report import ROOT, Rows, run_table
from benchmarks.scenes import Scene, map_sizes, random_scene, read_scenes
from mmdet_ext.analysis.twins import build_twins
from mmdet_ext.functional.boxes import chunk_slices
from mmdet_ext.models import FCOSHead

SHAPE = (800, 1333)
FAMILIES = ("RetinaNet", "FCOS", "ATSS")
RESNET_18 = {"backbone.depth": 18, "neck.in_channels": [64, 128, 256, 512]}


class Load(NamedTuple):
    name: str
    scenes: list[Scene]  # each batch's have one shape
    batch: int = 2
    changes: dict = {}  # to the model's config  # noqa: RUF012


def twins(family: str, changes: dict, device: str) -> list[nn.Module]:
    """Our model, and stock's with stock's assigner, with the same weights."""
    name = family.lower()
    config = Config(Config.fromfile(ROOT / f"configs/{name}/{name}_r50_fpn_1x_coco.py").model)
    config.merge_from_dict(changes | {"backbone.init_cfg": None})
    return [model.to(device) for model in build_twins(config.to_dict())]


@torch.no_grad()
def realistic_outputs(head: nn.Module, scenes: list[Scene], device: str) -> list[list[Tensor]]:
    """Maps as a trained head gives them: scores that fall with a prior's IoU, and noisy boxes."""
    sizes = map_sizes(scenes[0].padded)
    pyramid = head.pyramid([torch.empty(0, 0, *size, device=device) for size in sizes])
    priors = pyramid.priors.bboxes
    every = torch.arange(len(priors), device=device)
    images = []
    for scene in scenes:
        logits = torch.randn(len(priors), head.num_classes, device=device) * 0.8 - 6.5
        boxes, truth = priors, scene.truth(device)
        if len(truth):
            parts = chunk_slices(len(priors), len(truth))
            best = [box_iou(priors[some], truth.bboxes).max(1) for some in parts]
            overlap, box = map(torch.cat, zip(*best, strict=True))
            logits += 4 * overlap[:, None]
            logits[every, truth.labels[box]] += 10 * overlap.sqrt()
            boxes = truth.bboxes[box]
        boxes = boxes + 0.08 * torch.randn_like(boxes) * (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)
        bbox_preds = head.regression.encode(priors, boxes).nan_to_num()
        if isinstance(head, FCOSHead):
            bbox_preds = bbox_preds.clamp_min(0.1)
        centerness = torch.randn_like(logits[:, :1])
        has_centerness = hasattr(head, "loss_centerness")
        images.append([logits, bbox_preds, centerness] if has_centerness else [logits, bbox_preds])
    return [
        [
            level.reshape(len(scenes), *size, -1).permute(0, 3, 1, 2).contiguous()
            for level, size in zip(
                torch.stack(rows).split(pyramid.priors.num_level_priors, 1), sizes, strict=True
            )
        ]
        for rows in zip(*images, strict=True)
    ]


def loss_and_backward(head: nn.Module, batches: list[tuple]) -> None:
    for outputs, *batch in batches:
        leaves = [[level.detach().requires_grad_() for level in output] for output in outputs]
        backward(head.loss_by_feat(*leaves, *batch))


def decode(head: nn.Module, batches: list[tuple]) -> None:
    for outputs, _, metas, _ in batches:
        head.predict_by_feat(*outputs, batch_img_metas=metas, rescale=True)


PARTS = {"targets, loss, backward": loss_and_backward, "decoding, NMS": decode}


def part(family: str, load: Load, work: Callable, device: str) -> dict:
    heads = [model.bbox_head for model in twins(family, RESNET_18 | load.changes, device)]
    batches = []
    for start in range(0, len(load.scenes), load.batch):
        scenes = load.scenes[start : start + load.batch]
        samples = [scene.sample(device, scene.padded) for scene in scenes]
        fields = ("gt_instances", "metainfo", "ignored_instances")
        batch = ([getattr(sample, field) for sample in samples] for field in fields)
        batches.append((realistic_outputs(heads[0], scenes, device), *batch))
    works = [partial(work, head.train(work is not decode), batches) for head in heads]
    return compare(works, device, calls=len(batches))


def part_rows(family: str, load: Load, device: str) -> Rows:
    for title, work in PARTS.items():
        yield f"{family}: {title}; {load.name}", partial(part, family, load, work, device)


def coco_mix(data: Path) -> list[Scene]:
    """Twelve of COCO's images that have boxes; made-up ones where the data is missing."""
    if not data.exists():
        return [random_scene(SHAPE, 8, seed) for seed in range(12)]
    coco = read_scenes(data / "coco/instances_val2017_subset.json")
    return [scene.resized(SHAPE) for scene in coco if len(scene.boxes)][:12]


def tree_crowns(data: Path) -> Scene:
    if not data.exists():
        return random_scene(SHAPE, 574)
    trees = max(read_scenes(data / "dense/trees.json"), key=lambda scene: len(scene.boxes))
    return trees.resized(SHAPE)


def rows(data: Path, device: str) -> Rows:
    loads = [Load("COCO's mix", coco_mix(data)), Load("574 boxes", [tree_crowns(data)] * 2)]
    for family in FAMILIES:
        for load in loads:
            yield from part_rows(family, load, device)


if __name__ == "__main__":
    run_table("dense", rows)
