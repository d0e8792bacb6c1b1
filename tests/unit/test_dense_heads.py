"""The dense heads' choices beyond stock."""

import pytest
import torch
from torchvision.ops import box_iou

from benchmarks.scenes import Scene, random_scene
from mmdet_ext.analysis.timing import peak_megabytes
from mmdet_ext.functional.boxes import depth_inside
from mmdet_ext.functional.focal import focal_loss
from tests.dense import RECIPES, assignment, build, padded_batch
from tests.support import total

ATSS = dict(assigner=dict(type="ATSSAssigner", topk=9))
IOU = dict(assigner=dict(type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.4))
SPATIAL = dict(assigner=dict(type="SpatialScaleAssigner"))
POINTS = dict(type="MlvlPointGenerator", strides=[8, 16, 32, 64, 128])
DISTANCES = dict(type="DistancePointBBoxCoder")
EVERYDAY = ["atss/_atss_r18.py", "fcos/_fcos_r18.py", "retinanet/_retinanet_r18.py"]


def scene(boxes, crowds=(), shape=(160, 416)):
    boxes, crowds = (torch.tensor(some).float().view(-1, 4) for some in (boxes, crowds))
    return Scene(shape, boxes, torch.zeros(len(boxes)).long(), crowds)


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_focal_loss_gradcheck_and_extreme_logits(gamma):
    logits, weight = torch.randn(2, 5).double().requires_grad_(), torch.rand(2, 1).double()
    assert torch.autograd.gradcheck(
        lambda x: focal_loss(x, weight, (torch.arange(2), torch.tensor([3, 2])), 0.3, gamma), logits
    )
    logits = torch.tensor([-200.0, 200, -200, 200], requires_grad=True)
    loss = focal_loss(logits, torch.ones(1), (torch.tensor([2, 3]),), 1, gamma)
    assert (loss.item(), torch.autograd.grad(loss, logits)[0].tolist()) == (400, [0, 1, -1, 0])


def test_fcos_uses_its_assigner_as_a_head_on_points_does():
    scenes = [random_scene((192, 256), 9)]
    fcos = assignment(build("fcos", train=ATSS), scenes)[0]
    assert not torch.equal(fcos, assignment(build("fcos"), scenes)[0])
    squares = dict(
        type="AnchorGenerator", ratios=[1], scales=[8], strides=POINTS["strides"], center_offset=0.5
    )
    assert torch.equal(fcos, assignment(build("atss", anchor_generator=squares), scenes)[0])
    points = dict(anchor_generator=POINTS, bbox_coder=DISTANCES)
    spatial = assignment(build("atss", train=SPATIAL, **points), scenes)[0]
    assert torch.equal(spatial, assignment(build("fcos"), scenes)[0])
    with pytest.raises(KeyError, match="Nope"):
        build("fcos", train=dict(assigner=dict(type="Nope")))


@pytest.mark.parametrize(
    ("settings", "raw_start"),
    [
        (dict(bbox_coder=DISTANCES), 4),
        (dict(bbox_coder=DISTANCES, positive_for_every_box=True), 0),  # these have their own start
        (dict(bbox_coder=DISTANCES, init_cfg=dict(type="Normal", layer="Conv2d", std=0.02)), 0),
        ({}, 0),
    ],
)
def test_a_points_box_starts_as_the_anchor_unless_the_config_says_otherwise(settings, raw_start):
    head = build("atss", **settings)
    head.init_weights()
    assert head.atss_reg.bias.tolist() == [raw_start] * 4


@pytest.mark.parametrize("recipe", EVERYDAY)
@pytest.mark.parametrize("shift", [0, 4])  # points lie at 100, anchors at 96 and 104
def test_tiny_and_thin_boxes_are_learned(recipe, shift):
    boxes = torch.tensor([[97, 97, 103, 103], [100, 97, 400, 103]]) + shift
    head, batch = build(recipe, num_classes=1), padded_batch([scene(boxes.tolist())])
    optimizer = torch.optim.Adam(head.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 150)
    for _ in range(150):
        optimizer.zero_grad()
        total(head.loss(*batch)).backward()
        optimizer.step(), schedule.step()
    found = head.eval().predict(*batch)[0]
    assert box_iou(boxes, found.bboxes[found.scores > 0.3]).amax(1).min() > 0.7


@pytest.mark.parametrize("recipe", RECIPES)
def test_boxes_that_want_one_prior_each_get_their_own(recipe):
    same, large, empty = [[97, 97, 99, 99]] * 6, [40, 40, 150, 150], [20, 20, 20, 30]
    scenes = [scene([large, *same, empty]), scene(same[:1], shape=(100, 100))]
    gt_inds, positives = assignment(build(recipe, positive_for_every_box=True), scenes)
    assert [sorted(set(image[image > 0].tolist())) for image in gt_inds] == [[*range(1, 8)], [1]]
    assert all(positives.centerness[positives.gt_inds == box].max() >= 0.5 for box in range(7))


def test_in_gt_box_ignores_positives_outside():
    scenes, head = [random_scene((192, 256), 30)], build("retina", in_gt_box=True)
    plain, (limited, positives) = assignment(build("retina"), scenes)[0], assignment(head, scenes)
    assert (limited[plain != limited] == -1).all()
    assert (plain[plain != limited] > 0).sum() > 0
    centers = head.pyramid(padded_batch(scenes)[0]).priors.centers[:, positives.prior_inds]
    assert depth_inside(centers, scenes[0].boxes[positives.gt_inds].T).min() > 0


@pytest.mark.parametrize("recipe", EVERYDAY)
@pytest.mark.parametrize("boxes", [[], [60, 60, 130, 130]])
def test_only_background_in_a_crowd_is_ignored(recipe, boxes):
    head, crowd = build(recipe, num_classes=1), [30.5, 30.5, 200.5, 150.5]
    scenes = [scene(boxes, crowd), scene(boxes)]
    crowded, plain = assignment(head, scenes)[0]
    centers = head.pyramid(padded_batch(scenes)[0]).priors.centers
    inside = depth_inside(centers, torch.tensor(crowd)[:, None]) > 0
    assert torch.equal(crowded, plain.masked_fill(inside & (plain == 0), -1))
    assert (crowded > 0).any() == bool(boxes)


@pytest.mark.parametrize("recipe", [*RECIPES, *EVERYDAY])
@pytest.mark.parametrize("count", [0, 5])
def test_every_parameter_gets_a_gradient_also_under_autocast(device, recipe, count):
    head = build(recipe, num_classes=80).to(device)
    features, samples = padded_batch([random_scene((96, 128), n) for n in (count, 0)])
    batch = [f.to(device) for f in features], [s.to(device) for s in samples]
    with torch.autocast(device, torch.bfloat16):
        loss, found = total(head.loss(*batch)), head.eval().predict(*batch)
    loss.backward()
    assert loss.dtype == found[0].bboxes.dtype == found[0].scores.dtype == torch.float32
    assert all(p.grad is not None and p.grad.isfinite().all() for p in head.parameters())


@pytest.mark.parametrize("recipe", RECIPES)
def test_no_rule_builds_the_matrix(recipe):
    head, scenes = build(recipe), [random_scene((800, 1344), 5000)]
    assert peak_megabytes(lambda: assignment(head, scenes), "cpu") < 100  # a matrix would take 450


@pytest.mark.parametrize(
    ("recipe", "changes", "message"),
    [
        ("atss", dict(anchor_generator=POINTS), "a point has no size"),
        ("atss", dict(train=IOU), "in_gt_box"),
        ("atss", dict(reg_decoded_bbox=False), "GIoULoss compares boxes"),
        ("atss", dict(train=dict(assigner=dict(ATSS["assigner"], alpha=0.5))), "alpha"),
        ("retina", dict(train=SPATIAL), "9 anchors"),
        ("retina", dict(ignore_crowds=True, loss_bbox=dict(type="GHMR")), "ignore_crowds.*GHMR"),
        ("fcos", dict(regress_ranges=[(0, 64)]), "1 regress_ranges for 5"),
        ("fcos", dict(train=dict(assigner=dict(type="SimOTAAssigner"))), "SimOTAAssigner"),
    ],
)
def test_nonsense_is_refused(recipe, changes, message):
    with pytest.raises(ValueError, match=message):
        build(recipe, **changes)
