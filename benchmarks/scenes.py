"""Boxes of real and made-up images, at the size a detector sees them."""

import json
import math
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import torch
from mmdet.models.task_modules import AnchorGenerator
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor

STRIDES = (8, 16, 32, 64, 128)


class Scene(NamedTuple):
    shape: tuple[int, int]  # height, width
    boxes: Tensor
    labels: Tensor
    crowds: Tensor

    @property
    def padded(self) -> tuple[int, int]:
        height, width = (32 * math.ceil(side / 32) for side in self.shape)
        return height, width

    def resized(self, shape: tuple[int, int]) -> "Scene":
        scale = torch.tensor([shape[1] / self.shape[1], shape[0] / self.shape[0]] * 2)
        return Scene(shape, self.boxes * scale, self.labels, self.crowds * scale)

    def fitted(self, short: int = 800, long: int = 1333) -> "Scene":
        """Resized as the COCO recipes do."""
        scale = min(short / min(self.shape), long / max(self.shape))
        return self.resized((round(self.shape[0] * scale), round(self.shape[1] * scale)))

    def truth(self, device: str = "cpu") -> InstanceData:
        return InstanceData(bboxes=self.boxes.to(device), labels=self.labels.to(device))

    def ignore(self, device: str = "cpu") -> InstanceData:
        return InstanceData(bboxes=self.crowds.to(device))

    def sample(self, device: str = "cpu", padded: tuple[int, int] | None = None) -> DetDataSample:
        padded = padded or self.shape
        shapes = dict(ori_shape=self.shape, img_shape=self.shape, pad_shape=padded)
        return DetDataSample(
            metainfo=dict(shapes, batch_input_shape=padded, scale_factor=(1.0, 1.0)),
            gt_instances=self.truth(device),
            ignored_instances=self.ignore(device),
        )


def read_scenes(path: Path) -> list[Scene]:
    """Every image of a COCO file, at its own size."""
    coco = json.loads(path.read_text(encoding="utf-8"))
    label = {category["id"]: i for i, category in enumerate(coco["categories"])}
    rows = defaultdict(list)
    for item in coco["annotations"]:
        x, y, w, h = item["bbox"]
        row = [x, y, x + w, y + h, label[item["category_id"]]]
        rows[item["image_id"], bool(item.get("iscrowd"))].append(row)
    scenes = []
    for image in coco["images"]:
        boxes, crowds = (torch.tensor(rows[image["id"], c]).float().view(-1, 5) for c in (0, 1))
        shape = (image["height"], image["width"])
        scenes.append(Scene(shape, boxes[:, :4].clone(), boxes[:, 4].long(), crowds[:, :4].clone()))
    return scenes


def random_scene(shape: tuple[int, int], count: int, seed: int = 0, classes: int = 80) -> Scene:
    """Boxes with sides spread evenly in the logarithm, from 8 pixels to half the image."""
    generator = torch.Generator().manual_seed(seed)
    extent = torch.tensor([shape[1], shape[0]])
    size = 8 * (extent / 16) ** torch.rand(count, 2, generator=generator)
    corner = (extent - size) * torch.rand(count, 2, generator=generator)
    labels = torch.randint(classes, (count,), generator=generator)
    return Scene(shape, torch.cat([corner, corner + size], 1), labels, torch.zeros(0, 4))


def generated_scenes(count: int) -> list[Scene]:
    """A stand-in for COCO: several shapes, from no box to 60, and a crowd in every tenth image."""
    shapes = [(480, 640), (640, 427), (375, 500)]
    box_counts = [8, 1, 3, 20, 2, 5, 0, 12, 4, 60, 7]
    scenes = []
    for seed in range(count):
        shape = shapes[seed % len(shapes)]
        scene = random_scene(shape, box_counts[seed % len(box_counts)], seed)
        if seed % 10 == 0:
            crowd = torch.tensor([[0.1, 0.2, 0.7, 0.6]]) * torch.tensor(shape[::-1] * 2)
            scene = scene._replace(crowds=crowd)
        scenes.append(scene)
    return scenes


def map_sizes(shape: tuple[int, int], strides=STRIDES) -> list[tuple[int, int]]:
    return [(math.ceil(shape[0] / stride), math.ceil(shape[1] / stride)) for stride in strides]


def anchors(shape: tuple[int, int], per_cell: int = 1, device: str = "cpu") -> list[Tensor]:
    """Each level's anchors: ATSS's one in a cell, or RetinaNet's nine."""
    shapes = {
        1: dict(ratios=[1.0], scales=[8]),
        9: dict(ratios=[0.5, 1.0, 2.0], octave_base_scale=4, scales_per_octave=3),
    }
    generator = AnchorGenerator(strides=STRIDES, **shapes[per_cell])
    return generator.grid_priors(map_sizes(shape), device=device)
