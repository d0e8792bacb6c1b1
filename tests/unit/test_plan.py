"""How the settings of a run follow from its data, and from the machine's pace."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmdet_ext.apis.pace import Pace
from mmdet_ext.apis.plan import MODELS, Options, make_plan
from mmdet_ext.data.records import Image, Split
from mmdet_ext.engine.history import History
from mmdet_ext.errors import UserError


def source(image_side, object_sides, labels=None, num_imgs=100):
    """Square images, each with the same square objects."""
    sides = np.tile(object_sides, num_imgs).astype(float)
    labels = np.tile(labels or [0] * len(object_sides), num_imgs)
    split = Split(
        file="train",
        classes=[str(label) for label in range(labels.max() + 1)],
        images=[Image("a", "a", image_side, image_side)] * num_imgs,
        img_inds=np.arange(num_imgs).repeat(len(object_sides)),
        labels=labels,
        bboxes=sides[:, None] * [0, 0, 1, 1],
        crowd=np.zeros(len(sides), bool),
        areas=sides**2,
        ids=sides,
        masks=sides,
    )
    return SimpleNamespace(splits=dict(train=split, val=split), classes=split.classes)


def plan(data, **options):
    return make_plan(data, Options(**options), gpu=False)


def test_the_input_follows_the_objects_and_not_the_resolution():
    assert plan(source(800, [40, 80])).image_size == plan(source(4000, [200, 400])).image_size
    assert plan(source(800, [400])).image_size == 192
    assert plan(source(4000, [40])).image_size == 1600


def test_small_objects_in_large_images_are_cropped_and_not_shrunk():
    chosen = plan(source(4000, [10]))
    assert (chosen.image_size, chosen.shrinks_images) == (4000, False)
    assert chosen.crop_size <= 320


def test_a_rare_class_of_small_objects_counts():
    alone = plan(source(2000, [400] * 30))
    assert (
        plan(source(2000, [400] * 30 + [50], labels=[0] * 30 + [1])).image_size > alone.image_size
    )


def test_one_stray_box_of_another_class_sets_no_size():
    data = source(2000, [400], num_imgs=500)
    alone = plan(data)
    train = data.splits["train"]
    train.labels[0] = 1
    train.bboxes[0] = [0, 0, 10, 10]
    assert plan(data).image_size == alone.image_size


@pytest.mark.parametrize("object_side", [10, 50, 700])
def test_only_a_run_that_is_cut_short_goes_without_blur_haze_and_noise(object_side):
    data = source(800, [object_side], num_imgs=10)
    assert plan(data).degrade_prob == 0.2
    assert plan(data, epochs=3).degrade_prob == 0
    assert plan(data).with_steps(200).degrade_prob == 0


def test_a_val_image_that_resizing_would_erase_is_refused():
    data = source(400, [50])
    strip = Image("strip.png", "strip.png", 3000, 2)
    data.splits["val"] = replace(data.splits["val"], images=[strip] * 100)
    with pytest.raises(UserError, match=r"strip\.png is 3000x2 pixels"):
        plan(data)


@given(
    st.integers(8, 8000),
    st.lists(st.floats(0.002, 1), min_size=1, max_size=5),
    st.sampled_from(MODELS),
    st.integers(1, 3000),
)
def test_a_crop_holds_the_objects_and_every_image_is_seen(image_side, shares, model, num_imgs):
    chosen = plan(source(image_side, np.multiply(shares, image_side), None, num_imgs), model=model)
    assert 160 <= chosen.crop_size <= chosen.image_size <= min(max(image_side + 16, 2048), 6144)
    assert max(shares) * chosen.image_size <= chosen.crop_size + 1e-6 <= 641
    assert chosen.crop_size % 32 == 0
    assert chosen.batch_size in (4, 6, 8)
    assert chosen.epochs * chosen.epoch_size > 4.5 * num_imgs


def test_large_objects_get_coarser_levels_and_small_ones_finer_corners():
    assert plan(source(512, [100]), image_size=512).strides == (8, 16, 32)
    assert plan(source(512, [500]), image_size=512).strides == (8, 16, 32, 64, 128)
    assert plan(source(256, [8]), masks=True).strides == (4,)
    assert plan(source(256, [100]), masks=True).strides == (8,)


def test_more_images_and_classes_get_more_steps():
    few = plan(source(400, [200, 200], num_imgs=100)).num_steps
    assert plan(source(400, [200, 200], num_imgs=400)).num_steps > 1.5 * few
    assert plan(source(400, [200, 200], [0, 1], num_imgs=100)).num_steps > 1.2 * few


def test_a_handful_of_images_still_gets_the_steps_of_a_hundred():
    assert plan(source(400, [200], num_imgs=8)).num_steps == pytest.approx(625, rel=0.05)


def test_a_large_image_counts_as_the_usual_ones_that_it_holds():
    large = plan(source(4096, [16], num_imgs=10))
    tiles = plan(source(512, [16], num_imgs=640))
    assert large.num_steps == pytest.approx(tiles.num_steps, rel=0.05)


@pytest.mark.parametrize(
    ("classes", "flips"), [(["Turn left", "Turn right"], False), (["cleft", "bright"], True)]
)
def test_classes_named_for_their_side_are_never_flipped(classes, flips):
    data = source(400, [50, 50], labels=[0, 1])
    data.classes = classes
    assert plan(data).flips == flips


def test_mosaics_are_made_only_of_objects_that_fit_their_tiles():
    assert plan(source(400, [20])).mosaic_prob == 1
    assert plan(source(400, [250])).mosaic_prob == 0


def test_pure_mosaics_are_larger_and_fewer_at_the_same_cost():
    data = source(400, [20], num_imgs=400)
    mosaics = plan(data)
    plain = plan(data, model="centripetalnet")
    assert (plain.crop_size, plain.batch_size) == (160, 8)
    assert (mosaics.crop_size, mosaics.batch_size) == (224, 4)
    assert mosaics.num_steps == pytest.approx(plain.num_steps, rel=0.05)


def test_the_users_choices_are_kept():
    chosen = plan(source(400, [50], num_imgs=999), image_size=500, batch_size=3, epochs=7, size="m")
    assert (chosen.image_size, chosen.batch_size, chosen.epochs) == (500, 3, 7)
    assert chosen.epoch_size == 999
    assert chosen.backbone.startswith("resnet50")


@pytest.mark.parametrize(
    "options",
    [
        dict(model="yolo"),
        dict(size="xl"),
        dict(model="fcos", masks=True),
        dict(epochs=3, minutes=3),
        dict(minutes=float("nan")),
        dict(minutes=float("inf")),
    ],
)
def test_choices_that_make_no_sense_are_refused(options):
    with pytest.raises(UserError):
        Options(**options)


@given(st.integers(40, 100_000), st.integers(1, 50_000))
def test_a_schedule_has_the_steps_that_were_asked_for(num_steps, num_imgs):
    chosen = plan(source(400, [50], num_imgs=num_imgs)).with_steps(num_steps)
    assert chosen.num_steps == pytest.approx(num_steps, rel=0.06)
    assert chosen.epochs >= 4


def test_a_budget_pays_for_decoding_only_what_the_cache_cannot_hold():
    cached = Pace(0.1, load_seconds=1, batch_size=8, num_cached_steps=50, cached_share=1)
    assert cached.seconds(2000, 0) - cached.seconds(1000, 0) == pytest.approx(110)
    half_cached = cached._replace(cached_share=0.5)
    assert half_cached.seconds(2000, 0) - half_cached.seconds(1000, 0) == pytest.approx(610)
    num_steps = cached.steps_within(600, num_val_imgs=400)
    assert cached.seconds(num_steps, 400) <= 600 < cached.seconds(num_steps + 1, 400)


@pytest.mark.parametrize(
    ("aps", "is_rising"),
    [
        ({4: 0.2, 8: 0.4, 12: 0.5, 13: 0.501}, True),
        ({4: 0.2, 8: 0.5, 12: 0.505}, False),
        ({4: 0.6, 8: 0.4, 12: 0.5}, False),
        ({1: 0.1}, False),
        ({}, False),
    ],
)
def test_ap_is_still_rising_if_the_last_part_of_the_run_gained(aps, is_rising):
    evaluations = [{"step": epoch, "coco/bbox_mAP": ap} for epoch, ap in aps.items()]
    assert History([], evaluations).was_still_rising() == is_rising
