"""RetinaHead, FCOSHead and ATSSHead beside stock's, with the same weights."""

import functools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.registry import MODELS
from mmengine import Config
from mmengine.structures import InstanceData

from benchmarks.scenes import anchors, random_scene, read_scenes
from mmdet_ext.models import ATSSAssigner
from tests.dense import RECIPES, assignment, build, padded_batch, twins
from tests.support import (
    STOCK_CONFIGS,
    assert_same_detections,
    assert_same_gradients,
    assert_same_losses,
    total,
)

IOU = dict(type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.4)
FOCAL = dict(type="FocalLoss", use_sigmoid=True, gamma=1.5, alpha=0.4, loss_weight=2)
SIGMOID = dict(type="CrossEntropyLoss", use_sigmoid=True)
RANDOM = dict(type="RandomSampler", num=64, pos_fraction=0.5, add_gt_as_proposals=False)
COVERED = [
    *((recipe, {}) for recipe in RECIPES),
    ("retina", dict(loss_cls=FOCAL, loss_bbox=dict(type="SmoothL1Loss", beta=0.11))),
    ("retina", dict(bbox_coder=dict(type="DeltaXYWHBBoxCoder", add_ctr_clamp=True))),
    ("retina", dict(loss_bbox=dict(type="CIoULoss"), reg_decoded_bbox=True)),
    ("retina", dict(loss_cls=dict(type="CrossEntropyLoss"), loss_bbox=dict(type="BalancedL1Loss"))),
    ("retina", dict(loss_cls=dict(type="GHMC"), train=dict(allowed_border=8))),
    ("retina", dict(train=dict(pos_weight=2, assigner=IOU | dict(match_low_quality=False)))),
    ("retina", dict(train=dict(assigner=IOU | dict(ignore_iof_thr=0.5, min_pos_iou=0.2)))),
    ("fcos", dict(loss_cls=SIGMOID, loss_bbox=dict(type="DIoULoss"), center_sampling=True)),
    ("fcos-extras", dict(loss_cls=FOCAL, center_sample_radius=2.5)),
    ("atss", dict(loss_cls=FOCAL, loss_bbox=dict(type="EIoULoss"), train=dict(allowed_border=0))),
    ("atss", dict(loss_cls=SIGMOID, loss_centerness=dict(type="MSELoss", loss_weight=0.5))),
]
UNCOVERED = [
    ("retina", dict(train=dict(sampler=RANDOM))),
    ("retina", dict(loss_bbox=dict(type="GHMR"))),
    ("retina", dict(train=dict(assigner=IOU | dict(neg_iou_thr=(0.1, 0.4))))),
    ("retina", dict(bbox_coder=dict(type="LegacyDeltaXYWHBBoxCoder"))),
    ("fcos", dict(loss_cls=dict(type="FocalCustomLoss", use_sigmoid=True, num_classes=80))),
]


def mixed_batch(scenes):
    """A crowded landscape image, a portrait one, and one without boxes; nudged off exact ties."""
    crowded = next(s for s in scenes if len(s.crowds) and s.shape[0] < s.shape[1])
    portrait = next(s for s in scenes if len(s.boxes) > 5 and s.shape[0] > s.shape[1])
    empty = next(s for s in scenes if not len(s.boxes))
    return [
        s._replace(boxes=s.boxes + 0.1 * torch.rand_like(s.boxes)).fitted(233, 333)
        for s in (crowded, portrait, empty)
    ]


def case(recipe, changes):
    """RetinaNet's variants, with their nine anchors, take long on the simulated GPU."""
    is_long = recipe == "retina" and changes
    return pytest.param(recipe, changes, marks=[pytest.mark.not_simulated] if is_long else [])


@pytest.mark.parametrize(("recipe", "changes"), [case(*one) for one in COVERED + UNCOVERED])
def test_losses_and_gradients(scenes, device, recipe, changes):
    ours, stock = twins(recipe, **changes)
    assert bool(ours.uncovered()) == ((recipe, changes) in UNCOVERED)
    if ours.uncovered() and device == "cuda":
        pytest.skip("stock's path")
    features, samples = padded_batch(mixed_batch(scenes))
    torch.manual_seed(1)
    mine = ours.to(device).loss([f.to(device) for f in features], [s.to(device) for s in samples])
    torch.manual_seed(1)
    theirs = stock.loss(features, samples)
    assert_same_losses(mine, theirs)
    total(mine).backward(), total(theirs).backward()
    assert_same_gradients(ours, stock, 2e-3)


@pytest.mark.parametrize("recipe", RECIPES)
def test_training_gives_the_same_curve(recipe):
    batch, curves = padded_batch([random_scene((96, 128), 5, seed, 3) for seed in (0, 1)]), []
    for head in twins(recipe, num_classes=3):
        optimizer, curve = torch.optim.SGD(head.parameters(), 0.003, 0.9), []
        for _ in range(15):
            optimizer.zero_grad()
            loss = total(head.loss(*batch))
            loss.backward()
            optimizer.step()
            curve.append(loss.item())
        curves.append(curve)
    assert curves[0][-1] < 0.97 * curves[0][0]
    torch.testing.assert_close(*curves, rtol=2e-3, atol=0)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize(
    "test",
    [
        {},
        dict(nms_pre=50, score_thr=0.3, min_bbox_size=20),
        dict(nms_pre=-1, score_thr=0.9, max_per_img=5000),
        dict(nms=dict(type="soft_nms"), nms_pre=100),
        dict(score_thr=1.0),
    ],
)
def test_detections(device, recipe, test):
    ours, stock = (head.eval() for head in twins(recipe, test=test, num_classes=5))
    scenes = [random_scene(shape, 0) for shape in [(150, 220), (200, 130)]]
    features, samples = padded_batch(scenes, scale_factor=(0.7, 0.8))
    with torch.no_grad():
        scores, *rest = stock(features)
    outputs = [[2 * torch.randn_like(s) - 2 for s in scores], *rest]
    outputs[1] = [
        code + code.new_empty(code.shape).uniform_(0.1, 1) * (20 if "fcos" in recipe else 1)
        for code in outputs[1]
    ]
    named = dict(batch_img_metas=[s.metainfo for s in samples], rescale=True)
    moved = [[level.to(device) for level in output] for output in outputs]
    found = ours.predict_by_feat(*moved, **named), stock.predict_by_feat(*outputs, **named)
    for mine, theirs in zip(*found, strict=True):
        assert bool(len(theirs)) == (test.get("score_thr") != 1)
        assert_same_detections(mine, theirs)


@functools.cache
def cached_twins(recipe):
    ignoring = dict(assigner=IOU | dict(ignore_iof_thr=0.5)) if recipe == "retina" else {}
    return twins(recipe, train=ignoring)


def assert_same_targets(recipe, scenes):
    ours, stock = cached_twins(recipe)
    features, samples = padded_batch(scenes)
    sizes, gt_inds = [f.shape[2:] for f in features], assignment(ours, scenes)[0]
    priors = stock.prior_generator.grid_priors(sizes, device="cpu")
    for mine, one in zip(gt_inds, samples, strict=True):
        truth = one.gt_instances
        if recipe == "retina":
            valid = torch.cat(stock.prior_generator.valid_flags(sizes, one.pad_shape, "cpu"))
            pred = InstanceData(priors=torch.cat(priors)[valid])
            assert torch.equal(
                mine[valid], stock.assigner.assign(pred, truth, one.ignored_instances).gt_inds
            )
            assert (mine[~valid] == -1).all()
        else:
            truth.labels, stock.num_classes = torch.arange(len(truth)), -1
            assert torch.equal(mine, torch.cat(stock.get_targets(priors, [truth])[0]) + 1)


@pytest.mark.parametrize("recipe", ["retina", "fcos", "fcos-extras"])
def test_targets_of_many_images(scenes, recipe):
    scenes = [s.fitted(400, 667) for s in scenes[:100] if len(s.boxes)]
    for start in range(0, len(scenes), 2):
        assert_same_targets(recipe, scenes[start : start + 2])


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["retina", "fcos", "fcos-extras"])
def test_targets_of_crowded_nuclei(data, recipe):
    assert_same_targets(recipe, read_scenes(data / "dense/nuclei.json")[:1])


@pytest.mark.parametrize("recipe", ["retina", "fcos", "fcos-extras"])
@given(
    st.lists(st.tuples(st.integers(40, 400), st.integers(40, 400)), min_size=1, max_size=3),
    st.integers(0, 9999),
    st.sampled_from([0.01, 1, 8]),
)
def test_targets_of_any_batch(recipe, shapes, seed, snap):
    scenes = []
    for number, shape in enumerate(shapes):
        scene = random_scene(shape, 12, seed + number)
        boxes = (scene.boxes / snap).floor() * snap
        boxes[:, 2:] += snap
        boxes[1, 2], boxes[2] = boxes[1, 0] + 1, torch.tensor([1, 1, shape[1], shape[0]])
        scenes.append(scene._replace(boxes=boxes[1:], labels=scene.labels[1:], crowds=boxes[:1]))
    assert_same_targets(recipe, scenes)


@pytest.mark.parametrize(("recipe", "per_cell"), [("atss", 1), ("retina", 9)])
def test_the_batch_gets_what_the_assigner_gives_each_image(scenes, recipe, per_cell):
    settings = dict(topk=9 * per_cell, ignore_iof_thr=0.5)
    head = build(recipe, train=dict(assigner=dict(settings, type="ATSSAssigner")))
    scenes = mixed_batch(scenes)
    features, samples = padded_batch(scenes)
    levels = anchors(samples[0].batch_input_shape, per_cell)
    for mine, one in zip(assignment(head, scenes)[0], samples, strict=True):
        flags = head.prior_generator.valid_flags(
            [f.shape[2:] for f in features], one.pad_shape, "cpu"
        )
        pred = InstanceData(priors=torch.cat(levels)[torch.cat(flags)])
        call = pred, [f.sum() for f in flags], one.gt_instances, one.ignored_instances
        assert torch.equal(mine[torch.cat(flags)], ATSSAssigner(**settings).assign(*call).gt_inds)


def test_every_stock_config_of_these_heads_builds_and_keeps_its_rule():
    names, built = ("RetinaHead", "FCOSHead", "ATSSHead"), 0
    for file in STOCK_CONFIGS.glob("*/*.py"):
        if not any(f"'{name}'" in file.read_text("utf-8") for name in names):
            continue
        try:
            model = Config.fromfile(file, import_custom_modules=False).model
        except FileNotFoundError:  # V3Det's configs read a file of the data set
            continue
        key = "rpn_head" if "rpn_head" in model else "bbox_head"
        train_cfg = model.train_cfg.rpn if key == "rpn_head" else model.get("train_cfg")
        if model[key].type in names:
            head, built = MODELS.build(dict(model[key], train_cfg=train_cfg)), built + 1
            assert not head.choices_beyond_stock(), file
    assert built >= 8
