"""Single functions and operators beside those that mmcv and mmdet have for the same work."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from mmcv.ops import CornerPool, DeformConv2d, batched_nms
from mmdet.datasets.transforms import RandomCenterCropPad as StockCrop
from mmdet.models import FCNMaskHead
from mmdet.structures.bbox import HorizontalBoxes
from mmdet.structures.mask import BitmapMasks
from mmengine import ConfigDict
from torch import Tensor

from benchmarks.measure import compare
from benchmarks.report import Rows, run_table
from benchmarks.scenes import random_scene
from mmdet_ext.analysis.timing import Work
from mmdet_ext.data.transforms.center_crop import RandomCenterCropPad
from mmdet_ext.functional.masks import mask_targets, paste_masks
from mmdet_ext.models.nms import suppress
from mmdet_ext.ops import CrossStarDeformConv
from mmdet_ext.ops.corner_pool import corner_pool

HARD = dict(type="nms", iou_threshold=0.6)
SOFT = dict(type="soft_nms", iou_threshold=0.5, method="gaussian")


def through(ops: list[Callable], maps: Tensor, backward: bool) -> list[Work]:
    def run(op: Callable) -> None:
        with torch.set_grad_enabled(backward):
            output = op(maps.detach().requires_grad_(backward))
        if backward:
            output.backward(output.detach())

    return [partial(run, op) for op in ops]


def pooling(shape: tuple[int, ...], backward: bool, device: str) -> list[Work]:
    """Each side gets the layout that its head works in."""
    maps = torch.randn(shape, device=device)
    top = CornerPool("top")
    left = CornerPool("left")
    ours = maps.contiguous(memory_format=torch.channels_last)
    return [
        *through([lambda x: corner_pool(x, "top") + corner_pool(x, "left")], ours, backward),
        *through([lambda x: top(x.relu()) + left(x.relu())], maps, backward),
    ]


def cross_star(shape: tuple[int, ...], backward: bool, device: str) -> list[Work]:
    channels = shape[1]
    op = CrossStarDeformConv(channels).to(device)
    deform = DeformConv2d(channels, channels, 3, padding=1).to(device)

    def stock(maps: Tensor) -> Tensor:
        return deform(maps, op.dcn_offset(op.guiding_shift(maps).detach()))

    return through([lambda x: op(x).features, stock], torch.randn(shape, device=device), backward)


def nms(settings: dict, count: int, classes: int, device: str) -> list[Work]:
    """Ten noisy boxes round each object, of which the best 100 are wanted."""
    gt = random_scene((800, 1333), count // 10, classes=classes).truth(device)
    bboxes = gt.bboxes.repeat(10, 1)
    labels = gt.labels.repeat(10)
    bboxes += 0.08 * torch.randn_like(bboxes) * (bboxes[:, 2:] - bboxes[:, :2]).repeat(1, 2)
    scores = torch.rand(count, device=device)
    return [
        lambda: suppress(bboxes, scores, labels, settings, max_per_img=100),
        lambda: batched_nms(bboxes, scores, labels, settings),
    ]


def pasting(shape: tuple[int, int], count: int, device: str) -> list[Work]:
    gt = random_scene(shape, count).truth(device)
    head = FCNMaskHead(num_convs=0, class_agnostic=True)
    logits = torch.randn(count, 1, 28, 28, device=device)
    meta = dict(ori_shape=shape, scale_factor=(1, 1))
    cfg = ConfigDict(mask_thr_binary=0.5)
    return [
        lambda: paste_masks(logits[:, 0].sigmoid(), gt.bboxes, shape, 0.5),
        lambda: head._predict_by_feat_single(logits, gt.bboxes, gt.labels, meta, cfg),
    ]


def targets_of_masks(shape: tuple[int, int], count: int, device: str) -> list[Work]:
    bboxes = random_scene(shape, count).boxes
    rois = bboxes.to(device)
    gt_inds = torch.arange(count, device=device)
    masks = BitmapMasks((torch.rand(count, *shape) > 0.5).byte().numpy(), *shape)
    return [
        lambda: mask_targets(masks.to_ndarray(), gt_inds, rois, 28),
        lambda: masks.crop_and_resize(bboxes.numpy(), (28, 28), np.arange(count), device),
    ]


def cropping(shape: tuple[int, int], count: int, device: str) -> list[Work]:
    scene = random_scene(shape, count)
    image = torch.rand(*shape, 3).numpy()
    settings = dict(crop_size=(511, 511), mean=[9] * 3, std=[1] * 3, to_rgb=False)

    def run(crop: StockCrop) -> None:
        np.random.seed(0)
        boxes = HorizontalBoxes(scene.boxes)
        crop(dict(img=image, gt_bboxes=boxes, gt_bboxes_labels=scene.labels.numpy()))

    kinds = RandomCenterCropPad, StockCrop
    return [partial(run, kind(**settings, test_pad_mode=None)) for kind in kinds]


def rows(data: Path, device: str) -> Rows:
    def row(works: Callable[..., list[Work]], *arguments: object) -> Callable[[], dict]:
        def measure() -> dict:
            figures = compare(works(*arguments, device), device)
            # The crop's memory is numpy's, which is not measured.
            return {k: v for k, v in figures.items() if works is not cropping or "MB" not in k}

        return measure

    for title, works, shapes in [
        ("corner_pool", pooling, [(1, 16, 16, 16), (2, 16, 60, 80), (2, 128, 128, 128)]),
        ("CrossStarDeformConv", cross_star, [(1, 16, 16, 16), (16, 32, 24, 32), (1, 256, 64, 64)]),
    ]:
        for shape in shapes:
            name = f"{title}, {' x '.join(map(str, shape))}"
            yield f"{name}: forward", row(works, shape, False)
            yield f"{name}: and backward", row(works, shape, True)
    for title, settings in [("NMS", HARD), ("Soft-NMS", SOFT)]:
        for count, classes in [(10, 1), (200, 3), (1000, 1), (1000, 80), (5000, 1203)]:
            yield f"{title}, G = {count:,}, C = {classes:,}", row(nms, settings, count, classes)
    for title, works in [
        ("paste_masks", pasting),
        ("mask_targets", targets_of_masks),
        ("RandomCenterCropPad", cropping),
    ]:
        for shape, count in [((256, 256), 1), ((256, 256), 100), ((800, 1333), 100)]:
            yield f"{title}, {shape[0]} x {shape[1]:,}, G = {count}", row(works, shape, count)


if __name__ == "__main__":
    run_table("functions", rows)
