"""Every grouping and adaption: against slow loops, on ideal maps, and overfitting."""

import itertools

import pytest
import torch
from torch.testing import assert_close
from torchvision.ops import box_iou

from mmdet_ext.functional.corner.embedding import pull_and_push
from mmdet_ext.functional.corner.keypoints import find_peaks
from mmdet_ext.models.corner.outputs import DenseOutputs
from mmdet_ext.ops.cells import flatten_cells
from tests.corners import center_keywords, decode_ideal, light_head, predict_from_maps
from tests.reference import corners as reference
from tests.support import instances, sample, total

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
GT = instances([[3, 5, 25, 30], [34, 2, 61, 23], [13, 37, 55, 61], [27, 26, 39, 35]], [0, 0, 0, 2])


@pytest.mark.parametrize("name", ADAPTIONS)
@pytest.mark.parametrize("kind", ["tl", "br"])
def test_adaptions_equal_the_slow_loop(name, kind):
    head = light_head(adaption=dict(type=name)).double()
    for parameter in head.parameters():
        parameter.data.normal_(std=0.3)
    outputs = head.forward_sparse([torch.randn(1, 8, 4, 5).double()])[kind]
    layers = outputs.layers
    adapted = reference.adapted(name, layers, outputs.pooled, kind)
    cell_inds = torch.tensor([0, 7, 19])
    expected = flatten_cells(layers["centripetal_shift"](adapted))[cell_inds]
    shifts = outputs.at(cell_inds).grouping_preds
    assert_close(shifts, expected)

    def gradients(values):
        weights = [weight for layer in layers.values() for weight in layer.parameters()]
        loss = values.sin().sum()
        return torch.autograd.grad(loss, weights, allow_unused=True, retain_graph=True)

    assert_close(gradients(shifts), gradients(expected))


def listed_keypoints(outputs, topk):
    """The best peaks of maps with a stride of 4, as the slow loop takes them."""
    width = outputs.heat_logits.shape[3]
    scores, labels, cell_inds = (part[0] for part in find_peaks(outputs.heat_logits, topk, 3))
    keypoints = []
    for score, label, cell in zip(
        scores.tolist(), labels.tolist(), cell_inds.tolist(), strict=True
    ):
        y, x = divmod(cell, width)
        point = 4 * (outputs.offsets[0, :, y, x].cpu() + torch.tensor([x, y]))
        pred = outputs.grouping_preds[0, :, y, x]
        keypoints.append(reference.Keypoint(score, label, point.tolist(), pred.tolist()))
    return keypoints


@pytest.mark.parametrize("grouping", GROUPINGS, ids=str)
def test_groupings_equal_the_slow_loop(device, grouping):
    head = light_head(grouping=grouping, test_cfg=dict(corner_topk=60, max_pairs=3600))
    mean_pred = 5 if grouping["type"] == "CentreRegressionGrouping" else 1.5
    outputs = {
        kind: DenseOutputs(
            heat_logits=torch.randn(1, 3, 20, 20).to(device),
            offsets=torch.rand(1, 2, 20, 20).to(device),
            grouping_preds=mean_pred
            + torch.randn(1, head.grouping.channels, 20, 20).to(device) / 2,
        )
        for kind in head.keypoint_kinds
    }
    keypoints = {kind: listed_keypoints(outputs[kind], 60) for kind in outputs}
    expected = sorted(
        [*tl.point, *br.point, score]
        for tl, br in itertools.product(keypoints["tl"], keypoints["br"])
        if (score := reference.pair_score(grouping["type"], tl, br, keypoints.get("ct", [])))
    )
    found = predict_from_maps(head, outputs, dict(batch_input_shape=(80, 80)), with_nms=False)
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
    found = decode_ideal(GT, (64, 64), head=light_head(**variant))
    order = found.bboxes[:, 0].argsort(), GT.bboxes[:, 0].argsort()
    assert_close(found.bboxes[order[0]], GT.bboxes[order[1]])
    assert torch.equal(found.labels[order[0]], GT.labels[order[1]])


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_sparse_equals_dense_and_every_parameter_has_a_gradient(device, variant):
    head, feats = light_head(**variant).to(device), [torch.randn(1, 8, 16, 16, device=device)]
    for gt in (GT.to(device), instances([]).to(device)):
        head.zero_grad()
        one = sample((64, 64), gt)
        losses = head.loss(feats, [one])
        outs = head(feats)
        dense = head.loss_by_feat(*outs[:8], [gt], [one.metainfo], **center_keywords(outs))
        assert_close(losses, dense)
        total(losses).backward()
        assert all(p.grad is not None and p.grad.isfinite().all() for p in head.parameters())


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_it_overfits_a_few_images(variant):
    head, feats = light_head(feat_channels=16, **variant), [torch.randn(2, 8, 16, 16)]
    samples = [sample((64, 64), gt) for gt in (GT, GT[1:3])]
    optimizer = torch.optim.Adam(head.parameters(), 0.02)
    for _ in range(150):
        optimizer.zero_grad()
        total(head.loss(feats, samples)).backward()
        optimizer.step()
    for found, one in zip(head.predict(feats, samples), samples, strict=True):
        sure, gt = found[found.scores > 0.6], one.gt_instances
        overlap, match = box_iou(gt.bboxes, sure.bboxes).max(1)
        assert len(sure) == len(gt)
        assert overlap.min() > 0.9
        assert torch.equal(sure.labels[match], gt.labels)
