import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmcv.ops import batched_nms

from benchmarks.scenes import random_scene
from mmdet_ext.models.nms import suppress

SETTINGS = [
    dict(type="nms", iou_threshold=0.5),
    dict(type="nms", iou_threshold=0.1, class_agnostic=True),
    dict(type="nms", iou_threshold=0.5, max_num=7),
    dict(type="soft_nms", method="gaussian", iou_threshold=0.5),
    dict(type="soft_nms", method="gaussian", sigma=0.1, min_score=0.2, class_agnostic=True),
    dict(type="soft_nms", iou_threshold=0.2),
    dict(type="soft_nms", method="naive", split_thr=50),
    None,
]


@pytest.mark.parametrize("nms", SETTINGS)
@given(st.sampled_from([1, 2, 30, 400]), st.sampled_from([-1, 1, 10, 100]), st.integers(0, 999))
def test_equals_mmcv(device, nms, count, limit, seed):
    torch.manual_seed(seed)
    scene = random_scene((200, 200), count // 8 + 1, seed, classes=3)
    source = torch.randint(len(scene.boxes), (count,))
    boxes, labels = scene.boxes[source] + 6 * torch.rand(count, 4), scene.labels[source]
    scores = torch.rand(count)
    found, expected = batched_nms(boxes, scores, labels, nms)
    end = None if limit < 0 else limit
    inputs = (part.to(device) for part in (boxes, scores, labels))
    keep, lowered = suppress(*inputs, nms, limit)
    assert keep.tolist() == expected[:end].tolist()
    torch.testing.assert_close(lowered.cpu(), found[:end, 4])


@pytest.mark.parametrize("threshold", [0.3, 0.5, 0.6, 0.7])
def test_a_box_whose_iou_is_just_the_threshold_is_kept_as_in_mmcv(threshold):
    boxes = torch.tensor([[0, 0, 10, 10], [0, 0, 10, round(10 * threshold)]]).float()
    inputs = (boxes, torch.tensor([0.9, 0.8]), torch.zeros(2).long())
    nms = dict(type="nms", iou_threshold=threshold)
    assert suppress(*inputs, nms, -1)[0].tolist() == batched_nms(*inputs, nms)[1].tolist() == [0, 1]


def test_without_a_least_score_each_box_is_returned_once():
    boxes, scores = torch.tensor([[0.0, 0, 9, 9]] * 3), torch.tensor([0.2, 0.9, 0.0])
    nms = dict(type="soft_nms", method="naive", min_score=0)
    keep, lowered = suppress(boxes, scores, torch.zeros(3).long(), nms, -1)
    assert keep.tolist() == [1, 0, 2]
    torch.testing.assert_close(lowered, torch.tensor([0.9, 0, 0]))


@pytest.mark.parametrize("nms", SETTINGS)
def test_half_precision_and_no_boxes(nms):
    boxes = torch.tensor([[0, 0, 1000, 1000], [2000, 0, 2008, 8]]).half()
    scores, labels = torch.tensor([0.5, 0.75]).half(), torch.tensor([79, 79])
    assert suppress(boxes, scores, labels, nms, 9)[0].tolist() == [1, 0]
    assert suppress(boxes[:0], scores[:0], labels[:0], nms, 9)[0].tolist() == []
