"""CentripetalHead beside stock's, with the same weights."""

import copy
import inspect
import itertools
import re
from collections import defaultdict

import numpy as np
import pytest
import torch
from mmdet.datasets import transforms
from mmdet.models import CentripetalHead as StockHead
from mmdet.models.utils import gaussian_radius as stock_radius
from mmdet.registry import TRANSFORMS
from mmdet.structures.bbox import HorizontalBoxes
from torch.testing import assert_close

from benchmarks.scenes import random_scene
from mmdet_ext.analysis.twins import build_twins
from mmdet_ext.functional.corner.targets import gaussian_radius, keypoint_targets
from mmdet_ext.models import CentripetalHead
from mmdet_ext.models.unpack import concat_gt
from mmdet_ext.ops.cells import gather_cells
from tests.support import (
    assert_same_detections,
    assert_same_gradients,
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
    ours, stock = build_twins(settings)
    assert type(ours) is CentripetalHead
    assert type(stock) is StockHead
    return ours, stock


def features():
    return [torch.randn(2, 8, *MAP).requires_grad_() for _ in range(2)]


@pytest.fixture
def busiest_first(scenes):
    return sorted(scenes, key=lambda scene: -len(scene.boxes))


@pytest.mark.parametrize("embedding", [0, 1])
def test_parameters_have_stocks_names_order_and_initial_spread(embedding):
    settings = dict(num_classes=80, in_channels=32, corner_emb_channels=embedding)
    ours = CentripetalHead(**settings)
    stock = StockHead(**settings)
    ours.init_weights()
    stock.init_weights()
    assert list(ours.state_dict()) == list(stock.state_dict())
    drawn = defaultdict(list)  # over corners and stacks, since some layers have only 36 weights
    for (name, mine), theirs in zip(ours.named_parameters(), stock.parameters(), strict=True):
        if mine.numel() > 30 and "_emb" not in name:
            layer = re.sub(r"^.._(\w+)\.\d", r"\1", name)
            drawn[layer].append(torch.stack([mine, theirs]).flatten(1))
    for layer, values in drawn.items():
        values = torch.cat(values, 1)
        mine, theirs = values.square().mean(1).sqrt().tolist()
        # The ratio of two root mean squares of n normal draws has a standard error of 1 / sqrt(n).
        standard_error = values.shape[1] ** -0.5
        assert mine == pytest.approx(theirs, rel=4 * standard_error), layer
    stock.load_state_dict(ours.state_dict())


@pytest.mark.parametrize("method", ["loss_by_feat", "predict_by_feat", "forward_single"])
def test_signatures_are_stocks(method):
    def positional(head_type):
        parameters = inspect.signature(getattr(head_type, method)).parameters.values()
        return [(p.name, p.default) for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]

    assert positional(CentripetalHead) == positional(StockHead)


@pytest.mark.parametrize(
    "changes",
    [{}, OTHER_LOSSES, dict(loss_heatmap=dict(type="MSELoss"), loss_offset=dict(type="MSELoss"))],
)
@pytest.mark.parametrize("images", [(0, 300), (250, -1), (-1, -2)])  # the last have no boxes
def test_losses_and_gradients_equal_stocks(busiest_first, device, changes, images):
    ours, stock = heads(**changes)
    ours, maps = ours.to(device), features()
    samples = [sample(SHAPE, busiest_first[i].resized(SHAPE).truth()) for i in images]
    mine = ours.loss([m.to(device) for m in maps], [s.to(device) for s in samples])
    theirs = stock.loss(maps, samples)
    assert list(mine) == list(theirs)
    assert_close(mine, theirs, rtol=1e-4, atol=1e-6, check_device=False)  # also their structure
    total(mine).backward()
    total(theirs).backward()
    assert all(parameter.grad is not None for parameter in ours.parameters())
    assert_same_gradients(ours, stock, 1e-3)


def test_dense_outputs_and_the_by_feat_methods():
    (ours, stock), maps = heads(), features()
    outputs = ours(maps)
    assert_close(outputs, stock(maps), atol=1e-4, rtol=1e-4)
    gts = [random_scene(SHAPE, 5, seed).truth() for seed in (0, 1)]
    metas = [sample(SHAPE, gt).metainfo for gt in gts]
    assert_close(ours.loss_by_feat(*outputs, gts, metas), stock.loss_by_feat(*outputs, gts, metas))


def test_targets_equal_stocks(busiest_first):
    stock, shape = heads()[1], (4, 80, 128, 128)
    for start in range(0, 500, 100):
        gts = [scene.resized((511, 511)).truth() for scene in busiest_first[start : start + 4]]
        boxes, labels = [t.bboxes for t in gts], [t.labels for t in gts]
        dense = stock.get_targets(boxes, labels, shape, (511, 511), False, True, True)
        targets = keypoint_targets(concat_gt(gts, [], 80), ("tl", "br"), shape, (511, 511))
        for name, ours in zip(("topleft", "bottomright"), targets.values(), strict=True):
            assert_close(ours.heatmap, dense[f"{name}_heatmap"])
            mine = ours.offsets, ours.guiding_shifts, ours.center_shifts.log()
            kinds = "offset", "guiding_shift", "centripetal_shift"
            assert_close(
                mine, [gather_cells(dense[f"{name}_{kind}"], ours.cell_inds) for kind in kinds]
            )


def test_the_radius_of_every_size():
    sizes = list(itertools.product(range(1, 260), repeat=2))
    expected = [int(stock_radius((height, width), 0.3)) for width, height in sizes]
    assert gaussian_radius(torch.tensor(sizes).float()).tolist() == expected


@pytest.mark.slow
def test_training_gives_the_same_curve_and_detections():
    ours, stock = heads(num_classes=3, num_feat_levels=1)
    maps = features()[:1]
    gts = [random_scene(SHAPE, 40, seed, 3).truth() for seed in (0, 1)]
    samples = [sample(SHAPE, gt) for gt in gts]
    optimizers = {head: torch.optim.Adam(head.parameters(), 2e-3) for head in (ours, stock)}

    def step(head):
        optimizers[head].zero_grad()
        loss = total(head.loss(maps, samples))
        loss.backward()
        optimizers[head].step()
        return loss.item()

    # Adam makes rounding errors grow, so the two train apart for only ten steps at a time.
    curve = []
    for _ in range(4):
        ours.load_state_dict(stock.state_dict())
        optimizers[ours].load_state_dict(copy.deepcopy(optimizers[stock].state_dict()))
        for _ in range(10):
            curve.append(step(stock))
            assert step(ours) == pytest.approx(curve[-1], rel=1e-3)
    assert curve[-1] < curve[0] / 10

    ours.eval()
    stock.eval()
    ours.load_state_dict(stock.state_dict())
    meta = dict(ori_shape=(100, 140), scale_factor=(0.5, 0.5), border=np.float32([6, 56, 4, 74]))
    samples = [sample(SHAPE, gt, **meta) for gt in gts]
    for rescale in (True, False):
        with torch.no_grad():
            found = [head.predict(maps, samples, rescale) for head in (ours, stock)]
            dense = ours.predict_by_feat(*ours(maps), [s.metainfo for s in samples], rescale)
        for mine, theirs, from_dense in zip(*found, dense, strict=True):
            limit = torch.tensor([140, 100] * 2) * (1 if rescale else 0.5)
            theirs.bboxes = theirs.bboxes.minimum(limit)  # stock does not clip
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
