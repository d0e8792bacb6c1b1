"""The head of the default model."""

import pytest
import torch
from mmdet.structures.bbox import bbox_overlaps
from mmengine import ConfigDict

from mmdet_ext.engine import MuonAdamW
from mmdet_ext.models import QualityATSSHead
from tests.support import instances, sample, total

STRIDES = [8, 16, 32]
SHAPE = (96, 128)
NMS = dict(type="nms", iou_threshold=0.6)


@pytest.fixture
def head():
    head = QualityATSSHead(
        num_classes=3,
        in_channels=16,
        feat_channels=64,
        anchor_generator=dict(type="AnchorGenerator", ratios=[1.0], scales=[5], strides=STRIDES),
        train_cfg=ConfigDict(assigner=dict(type="ATSSAssigner", topk=9)),
        test_cfg=ConfigDict(score_thr=0.3, nms_pre=100, nms=NMS, max_per_img=50),
    )
    head.init_weights()
    return head


def random_feats():
    return [torch.randn(1, 16, SHAPE[0] // stride, SHAPE[1] // stride) for stride in STRIDES]


def test_it_learns_its_boxes_with_scores_near_their_iou(head):
    truth = instances([[10, 12, 50, 60], [97, 49, 103, 55]], [2, 0])
    feats = random_feats()
    samples = [sample(SHAPE, truth)]
    optimizer = MuonAdamW(head.parameters(), lr=0.008)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.01, total_iters=200)
    for _ in range(200):
        optimizer.zero_grad()
        total(head.loss(feats, samples)).backward()
        optimizer.step()
        schedule.step()
    (found,) = head.eval().predict(feats, samples)
    found = found[found.labels.argsort(descending=True)]
    assert found.labels.tolist() == [2, 0]
    assert bbox_overlaps(found.bboxes, truth.bboxes, is_aligned=True).min() > 0.85
    assert found.scores.min() > 0.75


def test_a_batch_without_objects_gives_every_parameter_a_gradient(head):
    total(head.loss(random_feats(), [sample(SHAPE, instances([]))])).backward()
    assert all(param.grad.isfinite().all() for param in head.parameters())


def test_an_ignore_region_is_not_taught_as_background(head):
    feats = random_feats()
    taught = head.loss(feats, [sample(SHAPE, instances([]))])
    ignored = head.loss(feats, [sample(SHAPE, instances([]), ignore=[-1, -1, 129, 97])])
    assert total(taught) > 0 == total(ignored)


def test_its_outputs_stay_in_float32_under_autocast(head):
    with torch.autocast("cpu", torch.bfloat16):
        cls_scores, bbox_preds, _ = head(random_feats())
    assert {level.dtype for level in cls_scores + bbox_preds} == {torch.float32}
