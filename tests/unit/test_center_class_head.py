"""The head of the light CentripetalNet."""

import math

import pytest
import torch
from mmdet.structures.bbox import bbox_overlaps
from mmengine import ConfigDict

from mmdet_ext.engine import MuonAdamW
from mmdet_ext.functional.batch import BatchGT
from mmdet_ext.functional.corner.centers import best_classes, center_heatmap, central_cell_inds
from mmdet_ext.functional.detections import Detections
from mmdet_ext.models import CenterClassCentripetalHead
from tests.support import instances, sample, total

SHAPE = (96, 128)


@pytest.fixture
def head():
    head = CenterClassCentripetalHead(
        num_classes=3,
        in_channels=16,
        feat_channels=16,
        pool_channels=8,
        test_cfg=ConfigDict(score_thr=0.4, nms=dict(type="nms", iou_threshold=0.5)),
    )
    head.init_weights()
    return head


def random_feats(batch_size=1):
    return [torch.randn(batch_size, 16, SHAPE[0] // 8, SHAPE[1] // 8)]


def test_it_learns_the_boxes_and_classes_of_each_image(head):
    truths = [
        instances([[10, 12, 50, 60], [80, 40, 120, 90]], [2, 0]),
        instances([[12, 10, 52, 62]], [1]),
    ]
    feats = random_feats(batch_size=2)
    samples = [sample(SHAPE, truth) for truth in truths]
    optimizer = MuonAdamW(head.parameters(), lr=0.02)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.01, total_iters=80)
    for _ in range(80):
        optimizer.zero_grad()
        total(head.loss(feats, samples)).backward()
        optimizer.step()
        schedule.step()
    for found, truth in zip(head.eval().predict(feats, samples), truths, strict=True):
        found = found[found.labels.argsort(descending=True)]
        assert found.labels.tolist() == truth.labels.tolist()
        assert bbox_overlaps(found.bboxes, truth.bboxes, is_aligned=True).min() > 0.85


def test_a_batch_without_objects_gives_every_parameter_a_gradient(head):
    total(head.loss(random_feats(), [sample(SHAPE, instances([]))])).backward()
    assert all(param.grad.isfinite().all() for param in head.parameters())


def test_an_image_without_pairs_has_no_detections(head):
    head.test_cfg.score_thr = 0.999
    (found,) = head.eval().predict(random_feats(), [sample(SHAPE, instances([]))])
    assert len(found) == 0


def test_a_label_past_the_classes_is_refused(head):
    with pytest.raises(ValueError, match="with label 3"):
        head.loss(random_feats(), [sample(SHAPE, instances([[10, 12, 50, 60]], [3]))])


def test_whole_maps_are_refused_since_they_hold_no_classes(head):
    metas = [sample(SHAPE, instances([])).metainfo]
    with pytest.raises(ValueError, match="Call loss and predict"):
        head.predict_by_feat(*head(random_feats()), batch_img_metas=metas)


def test_an_ignore_region_is_not_taught_as_background(head):
    feats = random_feats()
    everything = [[0, 0, 128, 96]]
    assert head.loss(feats, [sample(SHAPE, instances([]))])["center_loss"][0] > 0
    assert head.loss(feats, [sample(SHAPE, instances([]), everything)])["center_loss"][0] == 0


def test_a_threshold_only_drops_the_detections_under_it(head):
    feats = random_feats()
    samples = [sample(SHAPE, instances([]))]
    head.test_cfg.update(score_thr=0, central_shares=(3, 3), max_pairs=10_000)
    with torch.no_grad():  # sure of a class and of the centers, so that scores exceed the corners'
        head.fc_center.bias.fill_(9)
        head.fc_cls.bias[0] = 9
    (all_found,) = head.eval().predict(feats, samples)
    head.test_cfg.score_thr = float(all_found.scores[9:11].mean())
    (found,) = head.predict(feats, samples)
    torch.testing.assert_close(found.bboxes, all_found.bboxes[:10])


def test_a_center_heatmap_follows_each_boxs_shape():
    gt = BatchGT(torch.tensor([[0.5, 1.5, 12.5, 7.5]]), torch.tensor([0]), torch.tensor([1]))
    empty, (heatmap,) = center_heatmap(gt, (2, 1, 9, 14), torch.device("cpu"))
    one_sigma = pytest.approx(math.exp(-0.5))
    assert (heatmap[4, 6], heatmap[4, 8], heatmap[5, 6]) == (1, one_sigma, one_sigma)
    assert not empty.any()


def test_central_cells_stay_on_their_images_map():
    bboxes = torch.tensor([[0.5, 1.5, 6.5, 2.7], [-20.0, 50.0, -10.0, 60.0]])
    cell_inds = central_cell_inds(bboxes, torch.tensor([0, 1]), (2, 1, 4, 10))
    assert cell_inds[0].tolist() == [12, 13, 14, 22, 23, 24, 22, 23, 24]
    assert cell_inds[1].tolist() == [40 + 30] * 9


def test_a_box_appears_once_for_each_likely_class():
    bboxes = torch.tensor([[0.0, 0, 1, 1], [2, 2, 3, 3]])
    pairs = Detections(bboxes, torch.tensor([0.8, 0.5]), torch.zeros(2, dtype=torch.long))
    probs = torch.tensor([[0.4, 0.0, 0.6], [0.1, 0.9, 0.0]])
    dets = best_classes(pairs, probs, score_thr=0.1, max_num=10)
    assert dets.labels.tolist() == [2, 1, 0]
    assert dets.scores.tolist() == pytest.approx([0.48, 0.45, 0.32])
    assert dets.bboxes[:, 0].tolist() == [0, 2, 0]
    assert best_classes(pairs, probs, score_thr=0.1, max_num=2).labels.tolist() == [2, 1]
