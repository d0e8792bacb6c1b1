"""Covering an image with tiles, and merging what they show."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.structures import InstanceData
from pycocotools import mask as rle

from mmdet_ext.evaluation.results import encode_crop
from mmdet_ext.functional import tiles
from mmdet_ext.functional.detections import Detections, disagreements
from mmdet_ext.functional.mask_crops import MaskCrop, join_crops, mask_crops_of, paste_crops
from mmdet_ext.predict.tiled import tiles_see_more

sides = st.integers(1, 700)


def detections(bboxes, scores, labels):
    bboxes = torch.as_tensor(bboxes).float().view(-1, 4)
    return Detections(bboxes, torch.as_tensor(scores).float(), torch.as_tensor(labels).long())


def seen_in(window, objects, img_size):
    """What a perfect detector leaves of a tile: every part of an object, but the slivers."""
    bboxes = objects.bboxes.clamp(window[:2].repeat(2), window[2:].repeat(2))
    is_seen = (bboxes[:, 2:] > bboxes[:, :2]).all(1)
    is_seen &= ~tiles.is_left_to_neighbor(bboxes, window, img_size)
    return objects._replace(bboxes=bboxes).select(is_seen)


@given(st.tuples(sides, sides), st.tuples(st.integers(32, 300), st.integers(32, 300)))
def test_tiles_are_equal_overlap_and_cover_the_image(img_size, tile_size):
    windows = tiles.tile_windows(img_size, tile_size)
    for axis in (0, 1):
        starts = windows[:, axis].unique()
        side = min(img_size[axis], tile_size[axis])
        assert (windows[:, axis + 2] - windows[:, axis] == side).all()
        assert starts[0] == 0 and starts[-1] + side == img_size[axis]
        assert (starts.diff() <= side * (1 - tiles.OVERLAP) + 1).all()


@given(st.integers(0, 10**6), st.integers(250, 700), st.integers(250, 700))
def test_every_object_comes_out_once_and_whole(seed, width, height):
    """Up to 60% of a tile, so that many are uncut in none."""
    torch.manual_seed(seed)
    img_size = (width, height)
    sizes = 3 + 57 * torch.rand(12, 2)
    top_lefts = torch.rand(12, 2) * (torch.tensor(img_size) - sizes)
    bboxes = torch.cat([top_lefts, top_lefts + sizes], 1)
    objects = detections(bboxes, torch.rand(12), torch.arange(12))
    windows = tiles.tile_windows(img_size, (100, 100))
    views = [seen_in(window, objects, img_size) for window in windows]
    merged = tiles.merge_views(views, windows, img_size).detections
    assert len(merged.scores) == 12
    assert disagreements(merged, objects) == 0
    assert (merged.scores.diff() <= 0).all()


def test_overlapping_detections_of_one_tile_both_stay():
    windows = tiles.tile_windows((160, 100), (100, 100))
    views = [detections([[10, 10, 40, 40], [12, 10, 42, 40]], [0.9, 0.5], [0, 0])]
    views.append(detections([], [], []))
    assert len(tiles.merge_views(views, windows, (160, 100)).part_inds) == 2


def test_an_unsure_box_of_the_whole_does_not_replace_sure_parts():
    windows = torch.tensor([[0, 0, 100, 100], [60, 0, 160, 100], [0, 0, 160, 100]])
    parts = [
        detections([[40, 10, 100, 50]], [0.9], [0]),
        detections([[60, 10, 120, 50]], [0.8], [0]),
    ]
    for score, bbox in ((0.1, [40, 10, 120, 50]), (0.6, [35, 8, 125, 55])):
        whole = detections([[35, 8, 125, 55]], [score], [0])
        merged = tiles.merge_views([*parts, whole], windows, (160, 100))
        assert merged.detections.bboxes.tolist() == [bbox]


def in_a_row(scores, top=0, label=0):
    bboxes = [[20 * ind, top, 20 * ind + 10, top + 10] for ind in range(len(scores))]
    return detections(bboxes, scores, [label] * len(scores))


def test_objects_that_the_tiles_find_too_do_not_speak_against_them():
    whole = in_a_row([0.9] * 10)
    assert tiles_see_more(whole, in_a_row([0.9] * 20), 0.4, zoom=4)
    assert not tiles_see_more(whole, in_a_row([0.9] * 12), 0.4, zoom=4)
    assert not tiles_see_more(whole, in_a_row([0.9] * 20, label=1), 0.4, zoom=4)
    assert not tiles_see_more(whole, in_a_row([0.3] * 10 + [0.9] * 20), 0.4, zoom=4)
    assert not tiles_see_more(whole, in_a_row([]), 0.4, zoom=4)


def test_tiles_are_used_if_their_evidence_is_zoom_times_the_whole_images():
    def see_more(whole_scores, tile_scores, zoom=4):
        return tiles_see_more(in_a_row(whole_scores), in_a_row(tile_scores, top=50), 0.4, zoom)

    assert see_more([0.39], [0.41])
    assert see_more([0.5, 0.2], [0.9])
    assert not see_more([0.5, 0.2], [0.9], zoom=6)
    assert see_more([0.9], [0.6] * 11)
    assert not see_more([0.9], [0.6] * 9 + [0.4] * 99)
    assert not see_more([0.8, 0.8], [1.0] * 5)  # parts of objects may score higher than they do
    assert see_more([0.2], [0.3]) and not see_more([0.3], [0.2])
    assert not see_more([], [])


@given(st.integers(0, 10**6), st.integers(1, 6), st.integers(0, 4))
def test_crops_are_joined_pasted_and_encoded_as_whole_masks(seed, height, left):
    generator = np.random.default_rng(seed)
    crops = [
        MaskCrop(generator.random((height, 3)) < 0.6, left, top=6 - height),
        MaskCrop(generator.random((2, 2)) < 0.6, left=2, top=3),
    ]
    masks = paste_crops(crops, (6, 7))
    assert masks[0, 6 - height :, left : left + 3].tolist() == crops[0].pixels.tolist()
    joined = join_crops(crops)
    assert torch.equal(paste_crops([joined], (6, 7))[0], masks.any(0))
    assert np.array_equal(rle.decode(encode_crop(joined, (6, 7))), masks.any(0).numpy())
    found = InstanceData(masks=masks, bboxes=torch.tensor([[left, 0, left + 3, 6], [2, 3, 4, 5.0]]))
    assert torch.equal(paste_crops(mask_crops_of(found), (6, 7)), masks)


def test_masks_may_add_up_to_more_than_the_memory():
    crops = [MaskCrop(np.ones((2, 3), bool), left=ind, top=7) for ind in range(1000)]
    masks = paste_crops(crops, (10_000, 10_000))  # 100 GB
    assert masks[999, :10].nonzero()[[0, -1]].tolist() == [[7, 999], [8, 1001]]
