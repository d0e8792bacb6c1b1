"""The operators against slow loops, mmcv and gradcheck."""

import mmcv.ops
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.registry import MODELS
from torch.testing import assert_close

from mmdet_ext.ops import CrossStarDeformConv
from mmdet_ext.ops.cells import all_cell_inds
from mmdet_ext.ops.corner_pool import MAX_CUMMAX_VALUES, corner_pool
from mmdet_ext.ops.deform import deform_conv_at
from tests.reference import corners as reference


def far_reaching(kernel=3):
    op = MODELS.build(dict(type="CrossStarDeformConv", in_channels=4, kernel_size=kernel))
    op.dcn_offset.conv.weight.data *= 100  # so that taps leave the map
    op.feat_adaption.weight.data *= 30
    return op


def with_gradients(op, pooled, outputs):
    loss = outputs[0].sin().sum() + outputs[1].square().sum()
    return *outputs, torch.autograd.grad(loss, [pooled, *op.parameters()])


def mmcvs(maps, field, weight):
    return mmcv.ops.deform_conv2d(maps, field, weight, 1, weight.shape[-1] // 2)


@pytest.mark.parametrize("deform", [reference.deform_conv, mmcvs])
@pytest.mark.parametrize("kernel", [1, 3])
def test_cross_star_equals_the_slow_loop_and_mmcv(device, deform, kernel):
    op, pooled = far_reaching(kernel).double(), torch.randn(2, 4, 4, 5).double().requires_grad_()
    expected = with_gradients(op, pooled, reference.cross_star(op, pooled, deform))
    op, pooled = op.to(device), pooled.to(device)
    assert_close(with_gradients(op, pooled, op(pooled)), expected, check_device=False)


@pytest.mark.parametrize("count", [0, 3, 200])
def test_chosen_cells_equal_the_dense_form(device, count):
    op = far_reaching().double().to(device)
    pooled = torch.randn(2, 4, 6, 7, device=device).double().requires_grad_()
    cells = torch.stack([torch.randint(n, (count,), device=device) for n in (2, 6, 7)], 1)
    picked = [maps[cells[:, 0], :, cells[:, 1], cells[:, 2]] for maps in op(pooled)]
    assert_close(with_gradients(op, pooled, op(pooled, cells)), with_gradients(op, pooled, picked))


def test_deformable_convolutions_pass_gradcheck():
    shapes = [(1, 2, 3, 4), (12, 18), (2, 2, 3, 3)]
    inputs = [torch.randn(shape).double().requires_grad_() for shape in shapes]
    assert torch.autograd.gradcheck(lambda *a: deform_conv_at(*a, all_cell_inds(a[0])), inputs)
    op = far_reaching().double()
    op.guiding_shift.conv1x1.weight.data.zero_()  # gradcheck would see through the detached shift
    assert torch.autograd.gradcheck(
        lambda x: op(x).features, torch.randn(1, 4, 3, 3).double().requires_grad_()
    )


@pytest.mark.parametrize("batch", [1, 33, 48])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [True, False])
def test_any_batch_in_half_precision(device, batch, dtype, autocast):
    op, pooled = CrossStarDeformConv(8).to(device), torch.randn(batch, 8, 10, 12, device=device)
    with torch.no_grad():
        expected = op(pooled).features
    with torch.autocast(device, dtype, enabled=autocast):
        features = (op(pooled) if autocast else op.to(dtype)(pooled.to(dtype))).features
    features.sum().backward()
    assert features.dtype == dtype
    assert_close(features.float(), expected, atol=0.01, rtol=0.02)
    assert op.dcn_offset.conv.weight.grad.isfinite().all()


def test_bad_input_is_named():
    op, pooled = CrossStarDeformConv(4), torch.zeros(2, 4, 5, 6)
    with pytest.raises(ValueError, match=r"\(B, 4, H, W\), but has \(4, 5, 6\)"):
        op(pooled[0])
    with pytest.raises(ValueError, match=r"\[1, 5, 0\] is outside 2 maps of 5 x 6"):
        op(pooled, torch.tensor([[0, 0, 0], [1, 5, 0]]))
    with pytest.raises(ValueError, match="integers"):
        op(pooled, torch.zeros(1, 3))
    with pytest.raises(ValueError, match=r"odd.* 4"):
        CrossStarDeformConv(4, kernel_size=4)


@pytest.mark.parametrize("way", ["top", "left", "bottom", "right"])
@given(st.integers(1, 70), st.integers(1, 70), st.booleans())
def test_corner_pooling_equals_mmcvs_among_ties_too(device, way, height, width, scanned):
    channels = MAX_CUMMAX_VALUES // (height * width) + 1 if scanned else 1
    maps = torch.randint(-4, 6, (2, channels, height, width), device=device)
    maps = maps.double().requires_grad_()
    ours = corner_pool(maps, way)
    stock = mmcv.ops.CornerPool(way)(maps.relu())
    gradient = torch.randn_like(maps)
    assert torch.equal(ours, stock)
    assert_close(*(torch.autograd.grad(out, maps, gradient) for out in (ours, stock)))
