"""Stock heads, as stock's configs set them up, on our assigner and on stock's."""

import copy

import pytest
import torch
from mmdet.models import dense_heads as mmdet_heads
from mmdet.models.task_modules import ATSSAssigner as StockAssigner
from mmdet.registry import MODELS, TASK_UTILS
from mmengine import Config, MessageHub

from benchmarks.scenes import STRIDES, anchors, map_sizes, random_scene
from mmdet_ext.models import ATSSAssigner
from tests.support import STOCK_CONFIGS, sample, stock_config, total

SHAPE = (288, 320)
HEADS = {
    "atss": "atss/atss_r50_fpn_1x_coco.py",
    "gfl": "gfl/gfl_r50_fpn_1x_coco.py",
    "vfnet": "vfnet/vfnet_r50_fpn_1x_coco.py",
    "tood": "tood/tood_r50_fpn_1x_coco.py",
    "ddod": "ddod/ddod_r50_fpn_1x_coco.py",
    "ld": "ld/ld_r18-gflv1-r101_fpn_1x_coco.py",
    "dyhead": "dyhead/atss_r50_fpn_dyhead_1x_coco.py",
}


def build_head(model, key="bbox_head", **changes):
    light = dict(in_channels=32, feat_channels=32, train_cfg=model.train_cfg)
    settings = dict(model[key]) | light | changes
    settings["type"] = getattr(mmdet_heads, settings["type"])
    head = MODELS.build(settings)
    head.init_weights()
    return head


def with_stock_assigners(head):
    twin = copy.deepcopy(head)
    names = [name for name, value in vars(head).items() if type(value) is ATSSAssigner]
    assert names
    for name in names:
        ours = getattr(head, name)
        setattr(twin, name, StockAssigner(ours.topk, ours.alpha))
        getattr(twin, name).iou_calculator = ours.iou_calculator
    return twin


def batch(counts=(9, 4), strides=STRIDES):
    shapes = [SHAPE, (160, 256)]
    samples = [
        sample(shape, random_scene(shape, count, count).truth(), batch_shape=SHAPE)
        for shape, count in zip(shapes, counts, strict=True)
    ]
    return [torch.randn(2, 32, *size) for size in map_sizes(SHAPE, strides)], samples


@pytest.mark.parametrize("family", HEADS)
def test_losses_equal_stocks(family):
    head = build_head(stock_config(HEADS[family]).model)
    features, samples = batch()
    teacher = [head(features)] if family == "ld" else []
    MessageHub.get_current_instance().update_info("epoch", 0)  # TOOD starts on ATSS
    ours, stock = (h.loss(features, *teacher, samples) for h in (head, with_stock_assigners(head)))
    assert total(ours["loss_bbox"]) > 0
    torch.testing.assert_close(ours, stock)


def test_glips_edited_anchors():
    """GLIP's head needs a language model, so its target step runs on a bare instance."""
    head = object.__new__(mmdet_heads.ATSSVLFusionHead)
    settings = stock_config("glip/glip_atss_swin-t_a_*_funtune_coco.py").model.train_cfg
    vars(head).update(vars(build_head(stock_config(HEADS["atss"]).model, train_cfg=settings)))
    levels, truth = anchors(SHAPE), random_scene(SHAPE, 20).truth()
    truth.positive_maps = torch.rand(20, 32)
    counts, valid = [len(level) for level in levels], torch.ones(sum(map(len, levels))).bool()
    ours, stock = (
        h._get_targets_single(torch.cat(levels), valid, counts, truth, {})[:7]
        for h in (head, with_stock_assigners(head))
    )
    assert len(ours[5]) > 20
    torch.testing.assert_close(ours, stock)


def test_every_stock_config_that_names_it_builds_ours():
    files = [f for f in STOCK_CONFIGS.glob("*/*.py") if "ATSSAssigner" in f.read_text("utf-8")]
    assert len(files) >= 10
    for file in files:
        settings = Config.fromfile(file).model.train_cfg.values()
        named = [s for s in settings if isinstance(s, dict) and s.get("type") == "ATSSAssigner"]
        assert {type(TASK_UTILS.build(s)) for s in named} == {ATSSAssigner}


@pytest.mark.parametrize("border", [-1, 0])
@pytest.mark.parametrize("kind", ["retina", "rpn"])
def test_heads_that_pass_no_level_counts(kind, border):
    settings = dict(assigner=dict(type="ATSSAssigner", topk=27), allowed_border=border)
    if kind == "retina":
        model, key, strides = (
            stock_config("retinanet/retinanet_r50_fpn_1x_coco.py"),
            "bbox",
            STRIDES,
        )
    else:
        model, key, strides = stock_config("rpn/rpn_r50_fpn_1x_coco.py"), "rpn", (4, 8, 16, 32, 64)
    head = build_head(model.model, f"{key}_head", train_cfg=dict(settings, pos_weight=-1))
    losses = head.loss(*batch(strides=strides))
    assert total(losses["loss_bbox" if kind == "retina" else "loss_rpn_bbox"]) > 0


@pytest.mark.parametrize("counts", [(0, 3), (0, 0)])
def test_images_without_boxes(counts):
    head = build_head(stock_config(HEADS["atss"]).model)
    total(head.loss(*batch(counts))).backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in head.parameters())
