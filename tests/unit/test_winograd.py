"""Winograd's convolution beside the direct sum, and when it is chosen."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mmdet_ext.ops import conv, winograd
from mmdet_ext.ops.conv import FastConv2d, winograd_is_faster
from mmdet_ext.ops.winograd import winograd_conv2d

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


def direct_sum(feat, weight, bias):
    height, width = feat.shape[2:]
    padded = F.pad(feat, (1, 1, 1, 1))
    output = bias[:, None, None]
    for y in range(3):
        for x in range(3):
            shifted = padded[:, :, y : y + height, x : x + width]
            output = output + torch.einsum("bchw,kc->bkhw", shifted, weight[:, :, y, x])
    return output


def operands(shape, out_channels, dtype):
    sizes = (shape, (out_channels, shape[1], 3, 3), (out_channels,))
    return [torch.randn(size, dtype=dtype, requires_grad=True) for size in sizes]


@given(
    st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(1, 19), st.integers(1, 19)),
    st.integers(1, 9),
    st.sampled_from([1, 5000, winograd.BAND_BYTES]),
    st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_values_and_gradients_of_any_shape(shape, out_channels, band_bytes, layout):
    inputs = operands(shape, out_channels, torch.float64)
    expected = direct_sum(*inputs)
    grad_output = torch.randn_like(expected)
    feat, weight, bias = (tensor.float() for tensor in inputs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "BAND_BYTES", band_bytes)
        output = winograd_conv2d(feat.contiguous(memory_format=layout), weight, bias).double()
        ours = [output, *torch.autograd.grad(output, inputs, grad_output)]
    exact = [expected, *torch.autograd.grad(expected, inputs, grad_output)]
    for mine, theirs in zip(ours, exact, strict=True):
        assert (mine - theirs).abs().max() <= 2e-5 * theirs.abs().max().clamp_min(1)


@pytest.mark.parametrize("frozen", [None, 0, 1, 2])
def test_gradcheck(frozen):
    inputs = operands((2, 2, 5, 6), 3, torch.float64)
    if frozen is not None:
        inputs[frozen].requires_grad_(False)
    assert torch.autograd.gradcheck(winograd_conv2d, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(winograd_conv2d, inputs, fast_mode=True)


def test_threads_and_inference_mode_do_not_share_state():
    batches = [operands((1, 8, 40, 44), 8, torch.float32) for _ in range(4)]

    def run(inputs):
        with torch.inference_mode():
            outputs = [winograd_conv2d(*inputs) for _ in range(10)]
        winograd_conv2d(*inputs).sum().backward()
        return outputs

    with ThreadPoolExecutor(4) as pool:
        for inputs, outputs in zip(batches, pool.map(run, batches), strict=True):
            for output in outputs:
                torch.testing.assert_close(output, direct_sum(*inputs), atol=1e-3, rtol=0)


@pytest.mark.parametrize("capability", ["AVX2", "AVX512"])
def test_it_is_chosen_for_wide_layers_on_large_maps(monkeypatch, capability):
    monkeypatch.setattr(conv, "CPU_CAPABILITY", capability)
    assert winograd_is_faster((1, 256, 100, 168), 256)
    assert not winograd_is_faster((1, 256, 100, 168), 4)
    assert not winograd_is_faster((1, 16, 100, 168), 16)
    assert not winograd_is_faster((1, 512, 8, 10), 512)
    assert not winograd_is_faster((0, 256, 100, 168), 256)
    monkeypatch.setattr(conv, "CPU_CAPABILITY", "DEFAULT")
    assert not winograd_is_faster((1, 256, 100, 168), 256)


@pytest.mark.parametrize(
    "settings",
    [
        dict(kernel_size=3, padding=1),
        dict(kernel_size=3, padding=1, bias=False),
        dict(kernel_size=3, padding=1, stride=2),
        dict(kernel_size=3, padding=1, groups=2),
        dict(kernel_size=3, padding=1, padding_mode="reflect"),
        dict(kernel_size=3, padding=2, dilation=2),
        dict(kernel_size=3, padding="same"),
        dict(kernel_size=3),
        dict(kernel_size=1),
        dict(kernel_size=1, padding=1),
    ],
    ids=str,
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("shape", [(2, 4, 9, 11), (1, 4, 3, 4)])
def test_the_layer_gives_torchs_values_in_torchs_layout(monkeypatch, settings, layout, shape):
    monkeypatch.setattr(conv, "winograd_is_faster", lambda *_: True)
    monkeypatch.setattr(conv, "CPU_CAPABILITY", "AVX512")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    ours = FastConv2d(4, 6, **settings)
    stock = nn.Conv2d(4, 6, **settings)
    stock.load_state_dict(ours.state_dict())
    feat = torch.randn(shape).contiguous(memory_format=layout)
    torch.testing.assert_close(ours(feat), stock(feat), check_stride=True)
    torch.testing.assert_close(ours(feat[0]), stock(feat[0]))
    with pytest.raises(RuntimeError, match="to have 4 channels"):
        ours(feat[:, :3])
