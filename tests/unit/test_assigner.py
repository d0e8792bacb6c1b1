"""The assigner's stated rules, limits and errors."""

import pytest
import torch
from mmdet.structures.bbox import HorizontalBoxes
from mmengine.structures import InstanceData

from benchmarks.scenes import anchors, random_scene
from mmdet_ext.analysis.timing import peak_megabytes
from mmdet_ext.models import ATSSAssigner
from tests.support import instances


def pyramid(shape=(256, 320), per_cell=1):
    levels = anchors(shape, per_cell)
    return InstanceData(priors=torch.cat(levels)), [len(level) for level in levels]


@pytest.mark.parametrize("grid", [True, False])
def test_memory_grows_with_boxes_plus_priors(grid):
    pred, counts = pyramid((800, 1344))
    pred.priors[5] += 0 if grid else 3
    truth = random_scene((800, 1344), 10_000 if grid else 1000).truth()
    assert peak_megabytes(lambda: ATSSAssigner(9).assign(pred, counts, truth), "cpu") < 50


@pytest.mark.parametrize("per_cell", [1, 9])
def test_portrait_and_landscape_take_the_fast_path(per_cell):
    assigner = ATSSAssigner(9 * per_cell)
    for shape in [(480, 640), (640, 480), (32, 2048)]:
        assigner.assign(*pyramid(shape, per_cell), random_scene(shape, 40).truth())
    assert assigner.routes == {"window": 3}


def test_a_small_search_counts_as_small_also_on_known_priors():
    assigner = ATSSAssigner(9)
    for count in (1, 20, 1):
        assigner.assign(*pyramid(), random_scene((256, 320), count).truth())
    assert assigner.routes == {"window": 1, "small": 2}


def test_k_times_a_candidates_reach_more_cells():
    pred, counts = pyramid(per_cell=9)
    truth = instances([101.3, 90.2, 188.1, 171.6])
    few, many = (ATSSAssigner(k).assign(pred, counts, truth).gt_inds.nonzero() for k in (9, 81))
    assert len((few // 9).unique()) <= 3
    assert len((many // 9).unique()) >= 9


def test_priors_edited_in_place_are_read_anew():
    scene, assigner = random_scene((320, 320), 30), ATSSAssigner(9)
    levels = anchors(scene.shape)
    pred, counts = InstanceData(priors=torch.cat(levels)), [len(level) for level in levels]
    before = assigner.assign(pred, counts, scene.truth()).gt_inds
    pred.priors[before.nonzero()[0]] += 50
    after = assigner.assign(pred, counts, scene.truth()).gt_inds
    assert after.equal(ATSSAssigner(9).assign(pred, counts, scene.truth()).gt_inds)
    assert not after.equal(before)


def test_a_lone_candidate_is_positive():
    pred = InstanceData(priors=torch.tensor([[0.0, 0, 64, 64]]))
    result = ATSSAssigner(9).assign(pred, [1, 0], instances([10, 10, 50, 50], [7]))
    assert (result.gt_inds.tolist(), result.labels.tolist()) == ([1], [7])


def test_no_boxes_and_no_priors():
    result = ATSSAssigner(9).assign(*pyramid(), instances([]))
    assert not result.gt_inds.any()
    assert (result.labels == -1).all()
    nothing = InstanceData(priors=torch.zeros(0, 4))
    assert ATSSAssigner(9).assign(nothing, [0], instances([0, 0, 9, 9])).gt_inds.shape == (0,)


@pytest.mark.parametrize("boxes", [[], [60, 60, 130, 130]])
def test_ignored_priors_are_never_positive_or_negative(boxes):
    pred, counts = pyramid()
    everything = instances([-2000, -2000, 2000, 2000])
    result = ATSSAssigner(9, ignore_iof_thr=0.5).assign(pred, counts, instances(boxes), everything)
    assert (result.gt_inds == -1).all()


def test_ties_go_to_the_first_prior_and_the_first_box(device):
    pred = InstanceData(priors=anchors((64, 64))[0]).to(device)
    twins = instances([[2, 2, 38, 38]] * 2).to(device)  # as far from cells 2 and 3 on each axis
    gt_inds = ATSSAssigner(1).assign(pred, [64], twins).gt_inds
    assert gt_inds.nonzero().tolist() == [[2 * 8 + 2]]
    assert gt_inds.max() == 1


def test_the_order_of_boxes_only_renumbers_them():
    truth, order = random_scene((256, 320), 12).truth(), torch.randperm(12)
    first, second = (ATSSAssigner(9).assign(*pyramid(), t) for t in (truth, truth[order]))
    assert torch.equal(first.max_overlaps, second.max_overlaps)


def test_box_types_score_columns_autocast_and_editable_results():
    (pred, counts), truth = pyramid(), random_scene((256, 320), 12).truth()
    expected = ATSSAssigner(9).assign(pred, counts, truth).gt_inds
    pred.priors = torch.cat([pred.priors, pred.priors[:, :1]], 1).double()
    truth.bboxes = HorizontalBoxes(truth.bboxes)
    with torch.autocast("cpu", torch.bfloat16):
        result = ATSSAssigner(9).assign(pred, torch.tensor(counts), truth)
    assert torch.equal(result.gt_inds, expected)
    assert not any(t.is_inference() for t in (result.gt_inds, result.labels, result.max_overlaps))


def test_the_short_call_takes_ignore_regions_by_position_or_name():
    pred, truth, region = pyramid()[0], instances([9, 9, 80, 80]), instances([150, 90, 320, 256])
    assigner = ATSSAssigner(9, ignore_iof_thr=0.5)
    for result in (
        assigner.assign(pred, truth, region),
        assigner.assign(pred, truth, gt_instances_ignore=region),
        assigner.assign(pred, gt_instances=truth, gt_instances_ignore=region),
    ):
        assert result.gt_inds.unique().tolist() == [-1, 0, 1]


@pytest.mark.parametrize("k", [0, -3, 2.5, "9", True])
def test_a_bad_k_is_named(k):
    with pytest.raises(ValueError, match=f"topk .* {k!r}"):
        ATSSAssigner(k)


def test_malformed_calls_are_named():
    (pred, counts), truth = pyramid(), instances([0, 0, 50, 50])
    assign = ATSSAssigner(9).assign
    with pytest.raises(ValueError, match=r"\[1280, 320\].*1706 priors.*1600"):
        assign(pred, counts[:2], truth)
    with pytest.raises(ValueError, match=r"\[1707, -1\]"):
        assign(pred, [1707, -1], truth)
    with pytest.raises(ValueError, match=r"gt_instances.bboxes\[1\] is \[1.0, nan, 3.0, 4.0\]"):
        assign(pred, counts, instances([[0, 0, 5, 5], [1, torch.nan, 3, 4]]))
    with pytest.raises(ValueError, match=r"shape \(n, 4\), but has \(1706, 2\)"):
        assign(InstanceData(priors=pred.priors[:, :2]), counts, truth)
    with pytest.raises(ValueError, match="level by level"):
        assign(pred[torch.randperm(len(pred))], truth)
    with pytest.raises(ValueError, match=r"alpha=0.5.*\['priors'\]"):
        ATSSAssigner(9, alpha=0.5).assign(pred, counts, truth)
    pred.priors[1000, 2] = torch.inf
    with pytest.raises(ValueError, match=r"priors\[1000\].*inf"):
        assign(pred, counts, truth)


def test_it_runs_when_torch_allows_only_deterministic_ops():
    call = (*pyramid(), random_scene((256, 320), 40).truth())
    expected = ATSSAssigner(9).assign(*call).labels
    torch.use_deterministic_algorithms(True)
    try:
        assert torch.equal(ATSSAssigner(9).assign(*call).labels, expected)
    finally:
        torch.use_deterministic_algorithms(False)
