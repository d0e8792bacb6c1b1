"""Every grouping and adaption: against slow loops, on ideal maps, and overfitting."""

import itertools

import pytest
import torch
from torch.testing import assert_close
from torchvision.ops import box_iou

from mmdet_ext.functional.corner.embedding import pull_and_push
from mmdet_ext.functional.corner.matching import find_peaks
from mmdet_ext.models.corner.layers import SIGNS
from mmdet_ext.ops.cells import as_rows
from tests.corners import decode_ideal, light_head
from tests.reference import corners as reference
from tests.support import assert_same_losses, instances, sample, total

GROUPINGS = [
    dict(type="CentripetalGrouping"),
    dict(type="EmbeddingGrouping", dims=1),
    dict(type="EmbeddingGrouping", dims=2),
    dict(type="TripletGrouping"),
    dict(type="CentrePredictionGrouping"),
    dict(type="CentreRegressionGrouping"),
]
ADAPTIONS = ["NoAdaption", "DeformableAdaption", "RoIConvAdaption", "CrossStarAdaption"]
VARIANTS = [dict(grouping=g) for g in GROUPINGS] + [
    dict(adaption=dict(type=a)) for a in ADAPTIONS[:3]
]
TRUTH = instances(
    [[3, 5, 25, 30], [34, 2, 61, 23], [13, 37, 55, 61], [27, 26, 39, 35]], [0, 0, 0, 2]
)


@pytest.mark.parametrize("name", ADAPTIONS)
@pytest.mark.parametrize("kind", ["tl", "br"])
def test_adaptions_equal_the_slow_loop(name, kind):
    head = light_head(adaption=dict(type=name)).double()
    for parameter in head.parameters():
        parameter.data.normal_(std=0.3)
    layers, feats = head.layers(kind, 0), [torch.randn(1, 8, 4, 5).double()]
    features = reference.adapted(name, layers, layers["pool"](feats[0]), SIGNS[kind])
    cells = torch.tensor([0, 7, 19])
    expected = as_rows(layers["centripetal_shift"](features))[cells]
    code = head.keypoint_maps(feats, 0)[kind].read(cells).code
    assert_close(code, expected)
    weights = [p for layer in layers.values() for p in layer.parameters()]
    assert_close(
        *(torch.autograd.grad(c.sin().sum(), weights, allow_unused=True) for c in (code, expected))
    )


@pytest.mark.parametrize("grouping", GROUPINGS, ids=str)
def test_groupings_equal_the_slow_loop(device, grouping):
    head = light_head(grouping=grouping, test_cfg=dict(corner_topk=60, max_pairs=3600))
    centre = {"CentreRegressionGrouping": 5}.get(grouping["type"], 1.5)
    keypoints, kinds = {"ct": []}, []
    for kind in head.kinds:
        heat, offset = torch.randn(1, 3, 20, 20), torch.rand(1, 2, 20, 20)
        code = centre + torch.randn(1, head.grouping.channels, 20, 20) / 2
        kinds.append([heat, offset, offset, code])
        keypoints[kind] = [
            (
                score,
                label,
                (4 * (as_rows(offset)[cell] + torch.tensor([cell % 20, cell // 20]))).tolist(),
                as_rows(code)[cell].tolist(),
            )
            for score, label, cell in zip(
                *(part[0].tolist() for part in find_peaks(heat, 60, 3)), strict=True
            )
        ]
    expected = sorted(
        [*first[2], *second[2], score]
        for first, second in itertools.product(keypoints["tl"], keypoints["br"])
        if (score := reference.pair_score(grouping["type"], first, second, keypoints["ct"]))
    )
    outputs = [[maps.to(device)] for output in zip(*kinds, strict=True) for maps in output]
    found = head.predict_by_feat(*outputs, [dict(batch_input_shape=(80, 80))], with_nms=False)[0]
    assert len(expected) > 10
    assert_close(
        sorted(torch.cat([found.bboxes, found.scores[:, None]], 1).tolist()),
        expected,
        atol=1e-4,
        rtol=0,
    )


@pytest.mark.parametrize("dims", [1, 2])
def test_pull_and_push_equal_the_slow_loop(dims):
    inputs = *torch.rand(2, 8, dims), torch.tensor([0, 0, 0, 0, 2, 3, 3, 3])
    assert_close(pull_and_push(*inputs), reference.pull_and_push(*inputs))


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_ideal_maps_decode_to_the_true_boxes(variant):
    found = decode_ideal(TRUTH, (64, 64), head=light_head(**variant))
    order = found.bboxes[:, 0].argsort(), TRUTH.bboxes[:, 0].argsort()
    assert_close(found.bboxes[order[0]], TRUTH.bboxes[order[1]])
    assert torch.equal(found.labels[order[0]], TRUTH.labels[order[1]])


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_a7_and_the_dense_form(device, variant):
    head, feats = light_head(**variant).to(device), [torch.randn(1, 8, 16, 16, device=device)]
    for truth in (TRUTH.to(device), instances([]).to(device)):
        head.zero_grad()
        one = sample((64, 64), truth)
        losses = head.loss(feats, [one])
        assert_same_losses(losses, head.loss_by_feat(*head(feats), [truth], [one.metainfo]))
        total(losses).backward()
        assert all(p.grad is not None and p.grad.isfinite().all() for p in head.parameters())


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_it_overfits_a_few_images(variant):
    head, feats = light_head(feat_channels=16, **variant), [torch.randn(2, 8, 16, 16)]
    samples = [sample((64, 64), truth) for truth in (TRUTH, TRUTH[1:3])]
    optimizer = torch.optim.Adam(head.parameters(), 0.02)
    for _ in range(150):
        optimizer.zero_grad()
        total(head.loss(feats, samples)).backward()
        optimizer.step()
    for found, one in zip(head.predict(feats, samples), samples, strict=True):
        sure, truth = found[found.scores > 0.6], one.gt_instances
        overlap, match = box_iou(truth.bboxes, sure.bboxes).max(1)
        assert len(sure) == len(truth)
        assert overlap.min() > 0.9
        assert torch.equal(sure.labels[match], truth.labels)
