"""Light dense heads, and batches for them."""

import torch
from mmdet.models.utils import unpack_gt_instances
from mmdet.registry import MODELS
from mmengine import Config, ConfigDict

from benchmarks.scenes import STRIDES, map_sizes
from mmdet_ext.analysis.twins import build_twins
from mmdet_ext.functional.assign.claims import FIRST_GT, IGNORED, NEGATIVE
from tests.support import ROOT, sample

RECIPES = {
    "retina": "retinanet/retinanet_r50_fpn_1x_coco.py",
    "fcos": "fcos/fcos_r50_fpn_1x_coco.py",
    "fcos-extras": "fcos/fcos_r50_fpn_extras-centre_1x_coco.py",
    "atss": "atss/atss_r50_fpn_1x_coco.py",
}


def settings_of(recipe, train=None, test=None, **changes):
    model = Config.fromfile(ROOT / "configs" / RECIPES.get(recipe, recipe)).model
    settings = dict(model.bbox_head, in_channels=32, feat_channels=32, stacked_convs=1) | changes
    train_cfg = dict(model.get("train_cfg") or {}) | (train or {})
    return ConfigDict(
        settings | dict(train_cfg=train_cfg, test_cfg=dict(model.test_cfg) | (test or {}))
    )


def build(recipe, **changes):
    head = MODELS.build(settings_of(recipe, **changes))
    assert type(head).__module__.startswith("mmdet_ext.")
    head.init_weights()
    return head


def twins(recipe, **changes):
    """Our head and stock's, on stock's assigner, with the same weights."""
    ours, stock = build_twins(settings_of(recipe, **changes))
    assert type(ours).__module__.startswith("mmdet_ext.")
    assert type(stock).__module__.startswith("mmdet.")
    assert list(ours.state_dict()) == list(stock.state_dict())
    return ours, stock


def padded_batch(scenes, **meta):
    """Features, and samples whose images are smaller than the batch."""
    shape = tuple(max(sides) for sides in zip(*(scene.padded for scene in scenes), strict=True))
    samples = [
        sample(s.shape, s.truth(), s.crowds, batch_shape=shape, pad_shape=s.padded, **meta)
        for s in scenes
    ]
    return [torch.randn(len(scenes), 32, *size) for size in map_sizes(shape, STRIDES)], samples


def assignment(head, scenes):
    """The head's targets as (B, P): -1 ignored, 0 background, n the image's n-th box."""
    features, samples = padded_batch(scenes)
    gt_instances, ignored, metas = unpack_gt_instances(samples)
    _, pos, is_sampled = head.assign(features, gt_instances, metas, ignored)
    first_gts = torch.tensor([0] + [len(scene.boxes) for scene in scenes]).cumsum(0)
    assigned = torch.where(is_sampled, NEGATIVE, IGNORED)
    assigned[pos.img_inds, pos.prior_inds] = pos.gt_inds - first_gts[pos.img_inds] + FIRST_GT
    return assigned, pos
