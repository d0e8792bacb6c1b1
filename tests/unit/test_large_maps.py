"""The layers for large maps, beside torch's own."""

import copy
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mmdet_ext.ops import huge_pages, large_maps
from mmdet_ext.ops.conv import FastConv2d, has_onednn

pytestmark = pytest.mark.skipif(not has_onednn(), reason="they need oneDNN on x86")
SIDES = st.integers(1, 12)


def random_map(*shape):
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


def assert_same_derivatives(ours, torchs, inputs):
    """The outputs, the gradients, and the gradients of a penalty on the gradients."""
    results = []
    for function in (ours, torchs):
        output = function()
        loss = output.sin().sum()
        grads = torch.autograd.grad(loss, inputs, retain_graph=True)
        penalty = sum(
            g.square().sum() for g in torch.autograd.grad(loss, inputs, create_graph=True)
        )
        results.append([output, *grads, *torch.autograd.grad(penalty, inputs)])
    for mine, theirs in zip(*results, strict=True):
        assert mine.shape == theirs.shape
        assert (mine - theirs).norm() <= 1e-4 * theirs.norm() + 1e-5


@given(
    batch=st.integers(1, 3),
    channels=st.sampled_from([(3, 16), (16, 1), (32, 20)]),
    size=st.tuples(SIDES, SIDES),
    kernel=st.sampled_from([1, 3, 7]),
    stride=st.sampled_from([1, 2]),
    has_bias=st.booleans(),
)
def test_a_convolution(batch, channels, size, kernel, stride, has_bias):
    torch.manual_seed(0)
    if (kernel, stride, channels[0]) == (1, 2, 3):  # torch's own backward pass crashes on it
        stride = 1
    layer = nn.Conv2d(*channels, kernel, stride, kernel // 2, bias=has_bias)
    feat = random_map(batch, channels[0], *size).requires_grad_()
    assert_same_derivatives(
        lambda: large_maps.conv2d(feat, layer.weight, layer.bias, layer.stride, layer.padding),
        lambda: layer(feat),
        [feat, *layer.parameters()],
    )


@pytest.mark.parametrize(
    "settings",
    [
        dict(groups=2),
        dict(dilation=2),
        dict(padding="same"),
        dict(padding=1, padding_mode="reflect"),
    ],
)
def test_other_convolutions_keep_torchs_kernel(settings, monkeypatch):
    monkeypatch.setattr(large_maps, "MIN_CONV_BYTES", 0)
    fast = FastConv2d(4, 4, 3, **settings)
    plain = nn.Conv2d(4, 4, 3, **settings)
    plain.load_state_dict(fast.state_dict())
    feat = random_map(2, 4, 9, 9)
    torch.testing.assert_close(fast(feat), plain(feat))


def test_a_gray_image_keeps_the_usual_layout(monkeypatch):
    monkeypatch.setattr(large_maps, "MIN_CONV_BYTES", 0)
    assert FastConv2d(1, 8, 7, stride=2)(torch.randn(2, 1, 16, 16)).is_contiguous()


def test_a_relu():
    feat = random_map(2, 8, 5, 7).requires_grad_()
    assert_same_derivatives(lambda: large_maps.relu_(2 * feat), lambda: F.relu(2 * feat), [feat])


@pytest.mark.parametrize(("batch", "groups"), [(1, 1), (2, 4), (3, 16)])
def test_a_group_norm(batch, groups):
    norm = nn.GroupNorm(groups, 16)
    for param in norm.parameters():
        nn.init.normal_(param)
    feat = (random_map(batch, 16, 9, 7) + torch.randn(batch, 16, 1, 1)).requires_grad_()
    assert_same_derivatives(
        lambda: large_maps.group_norm(feat, norm), lambda: norm(feat), [feat, *norm.parameters()]
    )


def test_a_group_norm_in_place_is_as_exact_as_torchs_far_from_zero():
    norm = nn.GroupNorm(4, 32).requires_grad_(False)
    norm.weight.normal_()
    norm.bias.normal_()
    feat = (torch.randn(2, 32, 100, 168) + 20 + torch.randn(2, 32, 1, 1)).to(
        memory_format=torch.channels_last
    )
    exact = copy.deepcopy(norm).double()(feat.double())
    torchs_error = (norm(feat) - exact).abs().max()
    assert (large_maps.group_norm_(feat, norm) - exact).abs().max() <= min(torchs_error, 1e-3)


@given(batch=st.integers(1, 2), height=SIDES, width=SIDES)
def test_max_pooling(batch, height, width):
    torch.manual_seed(0)
    feat = random_map(batch, 3, height, width)
    feat[0, 0, -1, -1] = torch.nan
    expected = F.max_pool2d(feat, 3, stride=2, padding=1)
    pooled = large_maps.halving_max_pool(feat)
    torch.testing.assert_close(pooled, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="it needs Linux's huge pages"
)
def test_a_new_map_asks_for_huge_pages():
    feat = huge_pages.empty_map((1, 64, 512, 512), torch.float32)
    middle = feat.data_ptr() + feat.nbytes // 2
    pattern = r"^([0-9a-f]+)-([0-9a-f]+) .*?^VmFlags:([^\n]*)"
    ranges = re.findall(pattern, Path("/proc/self/smaps").read_text(), re.DOTALL | re.MULTILINE)
    (flags,) = [flags for start, end, flags in ranges if int(start, 16) <= middle < int(end, 16)]
    assert "hg" in flags.split()
