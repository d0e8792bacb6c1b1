"""ATSSAssigner beside the slow reference and stock."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.models.task_modules import AnchorGenerator
from mmdet.models.task_modules import ATSSAssigner as StockAssigner
from mmengine.structures import InstanceData

from benchmarks.scenes import anchors, map_sizes, random_scene, read_scenes
from mmdet_ext.functional.assign import nearest
from mmdet_ext.models import ATSSAssigner
from tests.reference import atss as reference
from tests.support import instances


def compare(levels, truth, regions=(), k=9, iof_thr=-1, device="cpu"):
    """Ours equals the reference everywhere, and stock wherever no tied box reaches."""
    counts, pred = [len(level) for level in levels], InstanceData(priors=torch.cat(levels))
    ignore = instances(regions)
    expected = reference.assign(pred.priors, counts, truth.bboxes, k, ignore.bboxes, iof_thr)
    ours = ATSSAssigner(k, ignore_iof_thr=iof_thr).assign(
        pred.to(device), counts, truth.to(device), ignore.to(device)
    )
    np.testing.assert_array_equal(ours.gt_inds.cpu(), expected.gt_inds)
    if not len(truth):
        return expected
    np.testing.assert_array_equal(ours.max_overlaps.cpu(), expected.max_overlaps)

    stock = StockAssigner(k, ignore_iof_thr=iof_thr).assign(pred, counts, truth, ignore)
    free = torch.as_tensor(expected.gt_inds >= 0)  # stock can make an ignored prior positive
    free[list(expected.tied_priors)] = False
    for field in ("gt_inds", "max_overlaps", "labels"):
        assert torch.equal(getattr(ours, field).cpu()[free], getattr(stock, field)[free]), field
    assert (stock.gt_inds[torch.as_tensor(expected.gt_inds < 0)] != 0).all()
    return expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "most_tied"),
    [
        ("coco/instances_val2017_subset.json", 0.02),
        ("dense/trees.json", 0.1),
        ("dense/nuclei.json", 0.1),
    ],
)
def test_real_boxes(data, device, file, most_tied, capsys):
    tied = boxes = 0
    for scene in read_scenes(data / file):
        scene = scene.fitted()
        expected = compare(anchors(scene.padded), scene.truth(), device=device)
        tied, boxes = tied + len(expected.tied_boxes), boxes + len(scene.boxes)
    with capsys.disabled():
        print(f"\n{file}: {tied} of {boxes} boxes are tied")
    assert tied / boxes < most_tied


def test_images_with_crowds(scenes):
    crowded = [scene for scene in scenes if len(scene.crowds)]
    assert len(crowded) > 30
    for scene in crowded:
        compare(anchors(scene.padded), scene.truth(), scene.crowds, iof_thr=0.5)


def test_real_whole_pixel_boxes_which_tie(data):
    scene = read_scenes(data / "dense/nuclei.json")[0]
    assert compare(anchors(scene.padded), scene.truth()).tied_boxes


@st.composite
def pyramids(draw):
    """A shape, and the anchors of each level that a head would pass on."""
    shape = draw(st.tuples(st.integers(17, 330), st.integers(17, 330)))
    first, stretch = draw(st.sampled_from([4, 8, 12])), draw(st.sampled_from([1, 1, 1, 2]))
    strides = [first << level for level in range(draw(st.integers(1, 5)))]
    generator = AnchorGenerator(
        strides=[(stride, stride * stretch) for stride in strides],
        ratios=draw(st.sampled_from([[1.0], [0.5, 1.0, 2.0]])),
        scales=draw(st.sampled_from([[8], [2], [3, 4, 5]])),
        center_offset=draw(st.sampled_from([0, 0.5])),
    )
    sizes = [(-(-h // stretch), w) for h, w in map_sizes(shape, strides)]
    valid = [draw(st.integers(17, side)) for side in shape] if draw(st.booleans()) else shape
    flags = generator.valid_flags(sizes, valid, "cpu")
    levels = [a[f] for a, f in zip(generator.grid_priors(sizes, device="cpu"), flags, strict=True)]
    if draw(st.integers(0, 4)) == 0:  # allowed_border=0
        limit = torch.tensor(valid[::-1])
        inside = [a[((a[:, :2] >= 0) & (a[:, 2:] < limit)).all(1)] for a in levels]
        levels = inside if len(inside[0]) else levels
    return shape, levels


@given(
    pyramids(),
    st.integers(0, 2**31),
    st.sampled_from([1, 2, 3, 9, 9, 11, 19, 81]),
    st.sampled_from([0, 1, 5, 25]),
    st.sampled_from([0, 0, 1, 3]),
    st.sampled_from([None, 1, 4]),
    st.booleans(),
)
def test_any_pyramid(device, pyramid, seed, k, count, regions, snap, force_windows):
    shape, levels = pyramid
    scene = random_scene((shape[0] + 80, shape[1] + 80), count + regions, seed)
    boxes = scene.boxes - 40  # some centers lie off the map
    boxes = (boxes / snap).round() * snap if snap else boxes
    truth = instances(boxes[regions:], scene.labels[regions:])
    with pytest.MonkeyPatch.context() as patch:
        if force_windows:
            patch.setattr(nearest, "SMALL_SEARCH", 0)
        compare(levels, truth, boxes[:regions] * 2, k, iof_thr=0.3, device=device)


@given(pyramids(), st.integers(0, 2**31))
def test_levels_read_from_the_priors_are_the_true_ones(pyramid, seed):
    shape, levels = pyramid
    pred, truth = InstanceData(priors=torch.cat(levels)), random_scene(shape, 20, seed).truth()
    told = ATSSAssigner(9).assign(pred, [len(level) for level in levels], truth)
    assert torch.equal(ATSSAssigner(9).assign(pred, truth).gt_inds, told.gt_inds)


def test_one_moved_prior_is_no_grid():
    levels, truth = anchors((256, 320)), random_scene((256, 320), 30).truth()
    levels[0][700] = truth.bboxes[3]
    assert compare(levels, truth).gt_inds[700] == 4


@pytest.mark.parametrize(
    "settings",
    [
        dict(alpha=0.8),
        dict(iou_calculator=dict(type="BboxOverlaps2D_GLIP")),
        dict(iou_calculator=dict(type="BboxOverlaps2D_GLIP"), ignore_iof_thr=0.2),
        dict(iou_calculator=dict(type="BboxOverlaps2D", scale=512.0, dtype="fp16")),
    ],
)
def test_stocks_other_arguments(settings):
    levels, scene = anchors((640, 768)), random_scene((640, 768), 70)
    priors, counts = torch.cat(levels), [len(level) for level in levels]
    pred = InstanceData(priors=priors)
    if "alpha" in settings:
        pred.bboxes, pred.scores = priors + torch.randn_like(priors), torch.randn(len(priors), 80)
    call = (pred, counts, scene.truth(), instances([100, 100, 200, 200]))
    ours, stock = (cls(9, **settings).assign(*call) for cls in (ATSSAssigner, StockAssigner))
    assert (stock.gt_inds > 0).sum() > 100
    assert torch.equal(ours.gt_inds, stock.gt_inds)
    torch.testing.assert_close(ours.max_overlaps, stock.max_overlaps)
