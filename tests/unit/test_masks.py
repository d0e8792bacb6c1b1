"""Mask targets and pasting."""

import resource
from pathlib import Path

import mmcv.ops
import pytest
import torch
from mmdet.models.roi_heads.mask_heads.fcn_mask_head import _do_paste_mask
from mmdet.structures.mask import BitmapMasks

from benchmarks.scenes import random_scene
from mmdet_ext.functional.masks import mask_targets, paste_masks, sample_rois


def test_pasting_equals_mmdets(device):
    probs, boxes = torch.rand(20, 28, 28), random_scene((120, 150), 20).boxes - 10
    expected = _do_paste_mask(probs[:, None], boxes, 100, 130, skip_empty=False)[0]
    ours = paste_masks(probs.to(device), boxes.to(device), (100, 130), 0.5).cpu()
    clear = (expected - 0.5).abs() > 1e-4
    assert torch.equal(ours[clear], (expected >= 0.5)[clear])


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (2, -20), (0.1, 0), (0.1, 56)])
def test_targets_equal_mmdets_also_past_the_edge(device, scale, shift):
    masks, gt_inds = (torch.rand(4, 60, 70) > 0.5).byte().numpy(), torch.randint(4, (30,))
    boxes = random_scene((60, 70), 30).boxes * scale + shift
    soft = BitmapMasks(masks, 60, 70).to_tensor(torch.float32, "cpu")[gt_inds, None]
    soft = mmcv.ops.roi_align(soft, torch.cat([torch.arange(30)[:, None], boxes], 1), 28)[:, 0]
    ours = mask_targets(masks, gt_inds.to(device), boxes.to(device), 28).cpu()
    clear = (soft - 0.5).abs() > 1e-4
    assert torch.equal(ours[clear], (soft >= 0.5)[clear].float())


def test_rois_are_gt_boxes_and_proposals_that_match():
    boxes = torch.tensor([[0.0, 0, 10, 10], [20, 20, 40, 40]])
    rois, gt_inds = sample_rois(torch.cat([boxes[1:] + 1, boxes + 9]), boxes, 0.5, 9)
    assert sorted(zip(rois[:, 0].tolist(), gt_inds.tolist(), strict=True)) == [
        (0, 0),
        (20, 1),
        (21, 1),
    ]


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux's /proc")
def test_300_masks_in_a_large_image_take_little_memory():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    before = resident()
    masks = paste_masks(
        torch.ones(300, 28, 28), random_scene((2000, 2000), 300).boxes, (2000, 2000), 0.5
    )
    assert all(mask.any() for mask in masks)
    assert resident() - before < 250e6
