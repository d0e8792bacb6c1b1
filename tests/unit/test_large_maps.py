"""The layers for large maps, beside torch's own."""

import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mmdet_ext.ops import large_maps
from mmdet_ext.ops.conv import has_onednn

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
