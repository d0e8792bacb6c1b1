"""The manual's example of a user's own head."""

import importlib

import pytest
import torch
from mmdet.registry import MODELS
from torchvision.ops import box_iou

from benchmarks.scenes import random_scene
from tests.dense import padded_batch, settings_of
from tests.support import ROOT, total

EXAMPLE = ROOT / "examples/soft_iou_head/soft_iou_head.py"


@pytest.fixture
def head(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE.parent)
    importlib.import_module(EXAMPLE.stem)
    loss_cls = dict(type="QualityFocalLoss", use_sigmoid=True)
    settings = settings_of(
        "atss/_atss_r18.py", type="SoftIoUHead", num_classes=3, loss_cls=loss_cls
    )
    head = MODELS.build(settings)
    head.init_weights()
    return head


def test_the_manual_shows_this_file():
    assert EXAMPLE.read_text("utf-8") in (ROOT / "docs/architecture.md").read_text("utf-8")


def test_its_scores_learn_the_iou_of_their_boxes(head):
    scene = random_scene((96, 128), 4, seed=1, classes=3)
    batch = padded_batch([scene])
    optimizer = torch.optim.Adam(head.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 150)
    for _ in range(150):
        optimizer.zero_grad()
        total(head.loss(*batch)).backward()
        optimizer.step()
        schedule.step()
    found = head.eval().predict(*batch)[0]
    found = found[found.scores > 0.5]
    ious, gt_inds = box_iou(found.bboxes, scene.boxes).max(1)
    assert sorted(gt_inds.tolist()) == [0, 1, 2, 3]
    assert found.labels.equal(scene.labels[gt_inds])
    torch.testing.assert_close(found.scores, ious, atol=0.1, rtol=0)


def test_a_batch_without_boxes_gives_every_parameter_a_gradient(head):
    total(head.loss(*padded_batch([random_scene((96, 128), 0)]))).backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in head.parameters())
