"""Box voting, after the NMS of a dense head."""

import pytest
import torch

from mmdet_ext.functional import boxes
from mmdet_ext.functional.detections import Detections
from mmdet_ext.models.dense.decoding import post_process

CFG = dict(nms=dict(type="nms", iou_threshold=0.6), max_per_img=100, box_voting=True)


def voted(rows):
    """From rows of a box, a score and a label."""
    table = torch.tensor(rows).view(-1, 6)
    dets = Detections(table[:, :4], table[:, 4], table[:, 5].long())
    return post_process(dets, {}, CFG, clip_border=False, rescale=False, with_nms=True)


def test_good_overlapping_boxes_of_the_class_vote_by_their_cubed_scores():
    found = voted(
        [
            [0, 0, 100, 100, 0.8, 0],
            [9, 0, 109, 100, 0.4, 0],  # an eighth of the first one's weight
            [0, 9, 100, 109, 0.39, 0],  # scores too low
            [0, 9, 100, 109, 0.7, 1],  # is of another class
            [0, 40, 100, 140, 0.6, 0],  # overlaps too little
        ]
    )
    assert found.scores.tolist() == pytest.approx([0.8, 0.7, 0.6])
    expected = torch.tensor([[1.0, 0, 101, 100], [0, 9, 100, 109], [0, 40, 100, 140]])
    torch.testing.assert_close(found.bboxes, expected)


def test_a_kept_box_is_not_pulled_onto_a_better_one():
    best = [0, 0, 100, 100, 0.9, 0]
    suppressed = [20, 0, 120, 100, 0.8, 0]
    also_kept = [40, 0, 140, 100, 0.3, 0]
    assert voted([best, suppressed, also_kept]).bboxes[1].tolist() == pytest.approx(also_kept[:4])


def test_a_box_without_an_area_stays_where_it_is():
    assert voted([[5, 5, 5, 9, 0.5, 0]]).bboxes.tolist() == [[5, 5, 5, 9]]


def test_nothing_to_vote_on():
    assert len(voted([])) == 0


def test_chunks_and_autocast_change_nothing(monkeypatch):
    corners = 1000 + 60 * torch.rand(200, 2)
    rows = torch.cat([corners, corners + 40, torch.rand(200, 1), torch.zeros(200, 1)], 1).tolist()
    expected = voted(rows).bboxes
    monkeypatch.setattr(boxes, "PAIRS_AT_ONCE", 500)
    with torch.autocast("cpu"):
        torch.testing.assert_close(voted(rows).bboxes, expected)
