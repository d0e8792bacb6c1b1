"""The optimizer of the written configs, and their choice of precision."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from mmdet_ext.engine import MuonAdamW, NativeBfloat16OptimWrapper
from mmdet_ext.engine.muon import orthogonalize


@pytest.mark.parametrize("shape", [(16, 64), (64, 16)])
@pytest.mark.parametrize("bfloat16", [False, True])
def test_singular_values_come_near_one_and_the_vectors_stay(monkeypatch, shape, bfloat16):
    monkeypatch.setattr("mmdet_ext.engine.muon.has_native_bfloat16", lambda device: bfloat16)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    matrix = left * torch.logspace(0, -2, 16) @ right
    values = left.T @ orthogonalize(matrix, steps=5) @ right.T
    assert 0.6 < values.diag().min() <= values.diag().max() < 1.25
    assert (values - values.diag().diag()).abs().max() < 0.1


def steps(optimizer, params, grads):
    for step_grads in grads:
        for param, grad in zip(params, step_grads, strict=True):
            param.grad = grad.clone()
        optimizer.step()


def test_biases_and_depthwise_kernels_take_adams_steps():
    ours = [nn.Parameter(torch.randn(5)), nn.Parameter(torch.randn(4, 1, 3, 3))]
    theirs = copy.deepcopy(ours)
    grads = [[torch.randn_like(param) for param in ours] for _ in range(4)]
    steps(MuonAdamW(ours, lr=0.1, weight_decay=0.2), ours, grads)
    groups = [dict(params=theirs[:1], weight_decay=0), dict(params=theirs[1:], weight_decay=0.2)]
    steps(torch.optim.AdamW(groups, lr=0.1), theirs, grads)
    assert_close(ours, theirs)


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this torch has no Muon")
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_convolution_takes_the_steps_of_torchs_muon(layout):
    ours = nn.Parameter(torch.zeros(8, 4, 3, 3).contiguous(memory_format=layout))
    theirs = nn.Parameter(torch.zeros(8, 36))
    grads = torch.randn(3, 1, 8, 4, 3, 3)
    steps(MuonAdamW([ours], lr=1), [ours], grads)
    settings = dict(lr=1, weight_decay=0, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    steps(torch.optim.Muon([theirs], **settings), [theirs], grads.flatten(3))
    assert (ours.flatten(1) - theirs).norm() < 0.05 * theirs.norm()  # torch's is in bfloat16


def test_a_gradient_of_zero_moves_nothing():
    param = nn.Parameter(torch.ones(4, 4))
    steps(MuonAdamW([param], lr=1), [param], torch.zeros(1, 1, 4, 4))
    assert_close(param.data, torch.ones(4, 4))


@pytest.mark.parametrize(("native", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_bfloat16_is_used_only_where_it_is_native(monkeypatch, native, dtype):
    monkeypatch.setattr("mmdet_ext.engine.native_bfloat16.has_native_bfloat16", lambda _: native)
    monkeypatch.setattr("mmdet_ext.engine.native_bfloat16.get_device", lambda: "cpu")
    layer = nn.Linear(2, 2)
    with NativeBfloat16OptimWrapper(MuonAdamW(layer.parameters(), lr=1)).optim_context(layer):
        assert layer(torch.ones(2)).dtype == dtype
