"""CentripetalHead beside stock's, with the same weights."""

import itertools
import re
from collections import defaultdict

import numpy as np
import pytest
import torch
from mmdet.datasets import transforms
from mmdet.models import CentripetalHead as StockHead
from mmdet.models.utils import gaussian_radius as stock_radius
from mmdet.registry import MODELS, TRANSFORMS
from mmdet.structures.bbox import HorizontalBoxes
from torch.testing import assert_close

from benchmarks.scenes import random_scene, read_scenes
from mmdet_ext.functional.corner.targets import gaussian_radius, keypoint_targets
from mmdet_ext.models import CentripetalHead
from mmdet_ext.models.unpack import concat_gt
from mmdet_ext.ops.cells import read_at
from tests.support import (
    assert_same_detections,
    assert_same_gradients,
    assert_same_losses,
    sample,
    stock_config,
    total,
)

SHAPE, MAP = (63, 79), (16, 20)
STOCK = stock_config("centripetalnet/*.py")
OTHER_LOSSES = dict(
    loss_heatmap=dict(type="GaussianFocalLoss", alpha=1.5, gamma=3, pos_weight=2, loss_weight=0.7),
    loss_offset=dict(type="L1Loss"),
    loss_guiding_shift=dict(type="BalancedL1Loss"),
    loss_centripetal_shift=dict(type="SmoothL1Loss", beta=0.1, loss_weight=3),
)


def heads(**changes):
    settings = dict(STOCK.model.bbox_head, in_channels=8, test_cfg=STOCK.model.test_cfg) | changes
    ours, stock = MODELS.build(settings), MODELS.build(settings | dict(type=StockHead))
    assert type(ours) is CentripetalHead
    stock.init_weights()
    ours.load_state_dict(stock.state_dict())
    return ours, stock


def features():
    return [torch.randn(2, 8, *MAP).requires_grad_() for _ in range(2)]


@pytest.fixture(scope="module")
def scenes(data):
    scenes = read_scenes(data / "coco/instances_val2017_subset.json")
    return sorted(scenes, key=lambda scene: -len(scene.boxes))


@pytest.mark.parametrize("embedding", [0, 1])
def test_parameters_have_stocks_names_order_and_start(embedding):
    settings = dict(num_classes=80, in_channels=32, corner_emb_channels=embedding)
    ours, stock = CentripetalHead(**settings), StockHead(**settings)
    ours.init_weights(), stock.init_weights()
    assert list(ours.state_dict()) == list(stock.state_dict())
    drawn = defaultdict(list)  # over corners and stacks, since some layers have only 36 weights
    for (name, mine), theirs in zip(ours.named_parameters(), stock.parameters(), strict=True):
        if mine.numel() > 30 and "_emb" not in name:
            drawn[re.sub(r"^.._(\w+)\.\d", r"\1", name)].append(
                torch.stack([mine, theirs]).flatten(1)
            )
    for name, values in drawn.items():
        mine, theirs = torch.cat(values, 1).square().mean(1).sqrt().tolist()
        assert mine == pytest.approx(theirs, rel=0.3), name
    stock.load_state_dict(ours.state_dict())


@pytest.mark.parametrize(
    "changes",
    [{}, OTHER_LOSSES, dict(loss_heatmap=dict(type="MSELoss"), loss_offset=dict(type="MSELoss"))],
)
@pytest.mark.parametrize("images", [(0, 300), (250, -1), (-1, -2)])  # the last have no boxes
def test_losses_and_gradients(scenes, device, changes, images):
    ours, stock = heads(**changes)
    ours, maps = ours.to(device), features()
    samples = [sample(SHAPE, scenes[i].resized(SHAPE).truth()) for i in images]
    mine = ours.loss([m.to(device) for m in maps], [s.to(device) for s in samples])
    theirs = stock.loss(maps, samples)
    assert_same_losses(mine, theirs)
    total(mine).backward(), total(theirs).backward()
    assert all(parameter.grad is not None for parameter in ours.parameters())
    assert_same_gradients(ours, stock, 1e-3)


def test_dense_outputs_and_the_by_feat_methods():
    (ours, stock), maps = heads(), features()
    outputs = ours(maps)
    assert_close(outputs, stock(maps), atol=1e-4, rtol=1e-4)
    truths = [random_scene(SHAPE, 5, seed).truth() for seed in (0, 1)]
    metas = [sample(SHAPE, truth).metainfo for truth in truths]
    assert_same_losses(*(head.loss_by_feat(*outputs, truths, metas) for head in (ours, stock)))


def test_targets_of_real_boxes(scenes):
    stock, shape = heads()[1], (4, 80, 128, 128)
    for start in range(0, 500, 100):
        truths = [scene.resized((511, 511)).truth() for scene in scenes[start : start + 4]]
        boxes, labels = [t.bboxes for t in truths], [t.labels for t in truths]
        dense = stock.get_targets(boxes, labels, shape, (511, 511), False, True, True)
        targets = keypoint_targets(concat_gt(truths, [], 80), (1, -1), shape, (511, 511))
        for name, ours in zip(("topleft", "bottomright"), targets, strict=True):
            assert_close(ours.heat, dense[f"{name}_heatmap"])
            mine = ours.offset, ours.guiding_shift, ours.to_centre.log()
            kinds = "offset", "guiding_shift", "centripetal_shift"
            assert_close(mine, [read_at(dense[f"{name}_{kind}"], ours.cells) for kind in kinds])


def test_the_radius_of_every_size():
    sizes = list(itertools.product(range(1, 260), repeat=2))
    expected = [int(stock_radius((height, width), 0.3)) for width, height in sizes]
    assert gaussian_radius(torch.tensor(sizes).float()).tolist() == expected


def test_training_gives_the_same_curve_and_detections():
    pair, maps = heads(num_classes=3, num_feat_levels=1), features()[:1]
    truths = [random_scene(SHAPE, 40, seed, 3).truth() for seed in (0, 1)]
    samples, curves = [sample(SHAPE, truth) for truth in truths], []
    for head in pair:
        optimizer, curve = torch.optim.Adam(head.parameters(), 2e-3), []
        for _ in range(40):
            optimizer.zero_grad()
            loss = total(head.loss(maps, samples))
            loss.backward()
            optimizer.step()
            curve.append(loss.item())
        curves.append(curve)
    assert curves[0][-1] < curves[0][0] / 10
    assert_close(curves[0][:10], curves[1][:10], rtol=1e-3, atol=0)
    assert_close(*curves, rtol=0.1, atol=0)  # Adam makes rounding errors grow

    ours, stock = (head.eval() for head in pair)
    ours.load_state_dict(stock.state_dict())
    meta = dict(ori_shape=(100, 140), scale_factor=(0.5, 0.5), border=np.float32([6, 56, 4, 74]))
    samples = [sample(SHAPE, truth, **meta) for truth in truths]
    for rescale in (True, False):
        with torch.no_grad():
            found = [head.predict(maps, samples, rescale) for head in (ours, stock)]
            dense = ours.predict_by_feat(*ours(maps), [s.metainfo for s in samples], rescale)
        for mine, theirs, from_dense in zip(*found, dense, strict=True):
            limit = torch.tensor([140, 100] * 2) * (1 if rescale else 0.5)
            theirs.bboxes = theirs.bboxes.minimum(limit)  # C7
            assert len(theirs) > 20
            assert_same_detections(mine, theirs)
            assert_same_detections(from_dense, theirs)


@pytest.mark.parametrize("pipeline", ["train_pipeline", "test_pipeline"])
def test_the_crop_equals_stocks(pipeline):
    settings = next(step for step in STOCK[pipeline] if step.type == "RandomCenterCropPad")
    ours = TRANSFORMS.build(settings)
    stock = TRANSFORMS.build(dict(settings, type=transforms.RandomCenterCropPad))
    assert type(ours) is not type(stock)
    for seed, shape in enumerate([(480, 640), (333, 511), (200, 130), (640, 427)] * 3):
        scene, results = random_scene(shape, seed % 5, seed), []
        for transform in (ours, stock):
            np.random.seed(seed)
            image = np.random.rand(*shape, 3).astype("f")
            boxes, labels = HorizontalBoxes(scene.boxes), scene.labels.numpy()
            result = transform(dict(img=image, gt_bboxes=boxes, gt_bboxes_labels=labels))
            results.append(result | dict(gt_bboxes=result["gt_bboxes"].tensor))
        assert_close(*results)
