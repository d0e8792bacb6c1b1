"""Blur, haze and noise."""

import numpy as np
import pytest

from mmdet_ext.data.transforms import camera

FLAWS = [camera.blurred, camera.hazy, camera.noisy]


@pytest.fixture(autouse=True)
def seed():
    np.random.seed(0)


def edge():
    """Black on the left, and white on the right."""
    img = np.zeros((40, 60, 3), np.uint8)
    img[:, 30:] = 255
    return img


@pytest.mark.parametrize("add_flaw", FLAWS)
@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 7, 3), (33, 2, 3)])
def test_a_flaw_gives_a_new_image_of_the_same_kind(add_flaw, shape):
    img = np.full(shape, 100, np.uint8)
    img.flags.writeable = False
    for _ in range(10):
        flawed = add_flaw(img)
        assert (flawed.shape, flawed.dtype) == (shape, np.uint8)


def test_no_flaw_moves_an_edge_or_wraps_round():
    for _ in range(100):
        gray = camera.degraded(edge(), prob=1).mean(0)
        is_light = gray > gray.mean()
        assert not is_light[:30].any() and is_light[30:].all()


def test_blur_softens_only_the_edge():
    row = camera.blurred(edge())[20, :, 0]
    assert row[25] == 0 < row[29] < row[30] < row[34] == 255


def test_haze_lifts_black_and_keeps_half_of_the_contrast():
    rows = np.array([camera.hazy(edge())[0, :, 0] for _ in range(100)], int)
    assert rows[:, 0].max() > 64
    assert (rows[:, -1] - rows[:, 0]).min() >= 127


def test_noise_keeps_the_brightness_and_is_gray_or_colored():
    imgs = np.array([camera.noisy(np.full((64, 64, 3), 100, np.uint8)) for _ in range(100)])
    assert imgs.mean() == pytest.approx(100, abs=0.1)
    assert imgs.std((1, 2, 3)).max() == pytest.approx(12, abs=1)
    is_gray = (imgs == imgs[..., :1]).all((1, 2, 3))
    assert 30 < is_gray.sum() < 70
