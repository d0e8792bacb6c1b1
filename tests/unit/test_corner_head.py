"""The corner head's own rules: odd boxes, limits, decoding and crowds."""

import numpy as np
import pytest
import torch
from mmdet.structures.bbox import HorizontalBoxes
from mmdet.structures.mask import BitmapMasks, PolygonMasks
from torch.testing import assert_close

from benchmarks.scenes import random_scene
from mmdet_ext.data.transforms.center_crop import RandomCenterCropPad
from mmdet_ext.functional.corner.targets import keypoint_targets
from mmdet_ext.models.unpack import concat_gt
from tests.corners import decode_ideal, light_head
from tests.support import instances, sample, total


def targets(boxes, device="cpu"):
    gt_instances = instances(boxes).to(device)
    gt = concat_gt([gt_instances], [{}], 1)
    device = gt_instances.bboxes.device
    by_kind = keypoint_targets(gt, ("tl", "br"), (1, 1, 128, 128), (512, 512), device)
    return list(by_kind.values())


def lattice(count, pitch, side):
    corners = torch.cartesian_prod(*[torch.arange(count) * pitch + 6.0] * 2)
    return instances(torch.cat([corners, corners + side], 1))


def test_the_last_box_in_a_cell_wins(device):
    top_left, bottom_right = targets([[40, 40, 120, 120], [40, 40, 400, 300]], device)
    assert top_left.center_shifts.tolist() == [[45, 32.5]]
    assert (len(top_left.pos_inds), len(bottom_right.pos_inds)) == (1, 2)


@pytest.mark.parametrize(
    ("box", "as_if"),
    [
        ([50, 50, 50, 90], []),
        ([90, 50, 50, 90], []),
        ([600, 50, 700, 90], []),
        ([-5, 50, 80, 90], [0, 50, 80, 90]),
        ([-40, 50, 80, 90], [0, 50, 80, 90]),
        ([400, 50, 545, 90], [400, 50, 512, 90]),
    ],
)
def test_odd_boxes_are_clipped_or_dropped(box, as_if):
    assert_close(targets(box), targets(as_if))
    assert all(
        len(t.cell_inds) == bool(as_if) and (t.offsets.abs() <= 1).all() for t in targets(box)
    )
    losses = light_head().loss([torch.randn(1, 8, 128, 128)], [sample((512, 512), instances(box))])
    assert total(losses).isfinite()


@pytest.mark.parametrize(("gap", "best_cross_pair"), [("area", 1), ("length", 0.42)])
def test_only_the_length_gap_tells_aligned_cross_pairs_apart(gap, best_cross_pair):
    found = decode_ideal(lattice(5, 48, 60), (288, 288), with_nms=False, centre_gap=gap)
    is_true = ((found.bboxes[:, 2:] - found.bboxes[:, :2] - 60).abs() < 0.01).all(1)
    assert is_true.sum() == 25
    assert found.scores[is_true].min() > 0.999
    assert found.scores[~is_true].max().item() == pytest.approx(best_cross_pair, abs=0.01)


def test_every_limit_is_a_setting():
    limits = dict(corner_topk=1300, max_pairs=1300, max_per_img=1300)
    assert len(decode_ideal(lattice(35, 24, 14), (864, 864), **limits)) == 1225


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_batch_of_33_under_autocast(device, dtype):
    head, maps = light_head().to(device), [torch.randn(33, 8, 8, 8, device=device)]
    samples = [sample((32, 32), instances([3, 4, 25, 28]).to(device))] * 33
    with torch.autocast(device, dtype):
        loss, found = total(head.loss(maps, samples)), head.predict(maps, samples)
    loss.backward()
    assert loss.dtype == found[0].bboxes.dtype == torch.float32
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())


def test_few_corners_small_maps_and_score_thr():
    gt = instances([1, 1, 14, 13])
    assert len(decode_ideal(gt, (16, 16), corner_topk=1)) == 1
    assert len(decode_ideal(gt, (16, 16), corner_topk=500)) == 1
    assert len(decode_ideal(gt, (16, 16), score_thr=1.0)) == 0
    assert len(decode_ideal(gt, (16, 16), score_thr=1.0, distance_threshold=0.5)) == 1


def test_boxes_are_clipped_to_the_original_image():
    found = decode_ideal(instances([10, 10, 60, 62]), (64, 64), meta=dict(ori_shape=(50, 55)))
    assert_close(found.bboxes, torch.tensor([[10.0, 10, 55, 50]]))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("polygons", [True, False])
@pytest.mark.parametrize(("box", "kept"), [([-900, 100, 100, 150], 0), ([2, 2, 30, 30], 1)])
def test_the_crop_ends_and_carries_masks(dtype, polygons, box, kept):
    x1, y1, x2, y2 = box
    masks = PolygonMasks([[np.float32([x1, y1, x2, y1, x2, y2, x1, y2])]], 480, 640)
    image = np.repeat(masks.to_ndarray()[0][..., None] * 255, 3, 2).astype(dtype)
    crop = RandomCenterCropPad(
        (128, 128), mean=[9.7] * 3, std=[1] * 3, to_rgb=True, test_pad_mode=None
    )
    masks = masks if polygons else BitmapMasks(masks.to_ndarray(), 480, 640)
    result = crop(
        dict(img=image, gt_bboxes=HorizontalBoxes([box], dtype=torch.float32), gt_masks=masks)
    )
    assert len(result["gt_bboxes"]) == len(result["gt_masks"]) == kept
    assert result["img"].dtype == dtype
    if kept:
        assert np.array_equal(result["gt_masks"].masks[0], result["img"][..., 0] == 255)
        assert_close(result["gt_masks"].get_bboxes("hbox").tensor, result["gt_bboxes"].tensor)


@pytest.mark.parametrize("loss", ["GaussianFocalLoss", "MSELoss"])
@pytest.mark.parametrize("boxes", [[], [20, 20, 36, 36]])
def test_background_in_a_crowd_is_ignored(loss, boxes):
    head = light_head(ignore_crowds=True, loss_heatmap=dict(type=loss))
    outputs = head([torch.randn(1, 8, 16, 16)])
    meta = sample((64, 64), instances([])).metainfo
    losses = head.loss_by_feat(*outputs, [instances(boxes)], [meta], [instances([16, 16, 47, 47])])
    has_gradient = torch.autograd.grad(total(losses), outputs[0])[0][0] != 0
    expected = torch.ones_like(has_gradient)
    expected[:, 4:12, 4:12] = False
    expected[0, 5, 5] = bool(boxes)
    assert torch.equal(has_gradient, expected)


def test_bad_settings_and_boxes_are_named():
    for settings, message in [
        (dict(test_cfg=dict(corner_topk=0)), "corner_topk.* 0"),
        (dict(test_cfg=dict(local_maximum_kernel=2)), "odd, not 2"),
        (dict(test_cfg=dict(centre_gap="Area")), "'Area'"),
        (dict(guiding_shift_channels=4), "guiding_shift_channels 4"),
    ]:
        with pytest.raises(ValueError, match=message):
            light_head(**settings)
    maps = [torch.randn(1, 8, 8, 8)]
    for gt in (instances([0, 0, 9, 9], [3]), instances([0, 0, torch.nan, 9])):
        with pytest.raises(ValueError, match=r"a\.jpg has the box"):
            light_head().loss(maps, [sample((32, 32), gt, img_path="a.jpg")])
    with pytest.raises(ValueError, match="num_feat_levels is 2, but the head got 1"):
        light_head(num_feat_levels=2).loss(
            maps, [sample((32, 32), random_scene((32, 32), 0).truth())]
        )
