"""A convolution that takes Winograd's algorithm where that is faster than the direct sum."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmdet_ext.ops import large_maps
from mmdet_ext.ops.compiling import is_compiling
from mmdet_ext.ops.tiling import count_tiles
from mmdet_ext.ops.winograd import POSITIONS, winograd_conv2d


class Overheads(NamedTuple):
    """What Winograd's convolution costs beside its products, in multiply-adds of the direct one."""

    map_value: float  # for each value of a transformed patch or tile
    kernel_value: float  # for each value of a transformed kernel
    call: float


# By the CPU's vector instructions. Memory bounds them, so they weigh more where arithmetic is fast.
OVERHEADS = {"AVX2": Overheads(70, 70, 1e8), "AVX512": Overheads(145, 130, 2e8)}
PRODUCT_COST = 1.25  # of one multiply-add in Winograd's small matrix products
CPU_CAPABILITY = torch.backends.cpu.get_cpu_capability()


def runs_eagerly_on_cpu(feat: Tensor) -> bool:
    """Whether this is a plain fp32 pass on the CPU, which nothing records or casts."""
    return (
        not is_compiling()
        and type(feat) is Tensor  # and no proxy of torch.fx or torch.export
        and not torch._is_functional_tensor(feat)  # which is how torch 2.1's compiler traces
        and feat.is_cpu
        and feat.dtype == torch.float32
        and feat.ndim == 4
        and not torch.jit.is_tracing()
        and not torch._C._is_any_autocast_enabled()
    )


def has_onednn() -> bool:
    """Whether torch's library of x86 kernels is there, and the user has not turned it off."""
    is_enabled = torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)
    return is_enabled and CPU_CAPABILITY in OVERHEADS


def is_large_map(feat: Tensor) -> bool:
    """Whether ``large_maps`` takes this map, and is the faster for it."""
    return (
        runs_eagerly_on_cpu(feat)
        and feat.nbytes >= large_maps.MIN_BYTES
        and feat.is_contiguous(memory_format=torch.channels_last)
        and not feat.is_contiguous()  # one channel is in both layouts, and torch gives the usual
        and has_onednn()
    )


def is_same_size_conv(conv: nn.Conv2d, kernel_size: int) -> bool:
    """Whether it is an ordinary convolution of this size, zero-padded to keep the map's size."""
    return (
        conv.kernel_size == (kernel_size, kernel_size)
        and conv.padding == (kernel_size // 2, kernel_size // 2)
        and conv.padding_mode == "zeros"
        and conv.stride == conv.dilation == (1, 1)
        and conv.groups == 1
    )


def winograd_is_faster(feat_shape: torch.Size, out_channels: int) -> bool:
    """The choice follows from shapes and the CPU's capability, so that a seed fixes the result."""
    if CPU_CAPABILITY not in OVERHEADS:
        return False
    overheads = OVERHEADS[CPU_CAPABILITY]
    num_imgs, in_channels, height, width = feat_shape
    num_tiles = count_tiles(num_imgs, height, width)
    channel_pairs = in_channels * out_channels
    per_tile = PRODUCT_COST * channel_pairs + overheads.map_value * (in_channels + out_channels)
    per_position = num_tiles * per_tile + overheads.kernel_value * channel_pairs
    winograd = POSITIONS * per_position + overheads.call
    direct = num_imgs * height * width * 9 * channel_pairs
    return winograd < direct


class FastConv2d(nn.Conv2d):
    """``nn.Conv2d``, with its arguments and its results, in the memory layout that it gives."""

    def _conv_forward(self, feat: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self._takes_winograd(feat):
            output = winograd_conv2d(feat, weight, bias)
            is_default_layout = feat.is_contiguous() and weight.is_contiguous()
            return output.contiguous() if is_default_layout else output
        if self._misses_onednn(feat):
            # A dilation changes nothing in a 1x1 convolution, but for the kernel that torch picks.
            return F.conv2d(feat, weight, bias, dilation=2)
        if self._reorders_a_larger_weight(feat, weight):
            output = super()._conv_forward(feat.contiguous(), weight, bias)
            return output.contiguous(memory_format=torch.channels_last)
        return super()._conv_forward(feat, weight, bias)

    def _reorders_a_larger_weight(self, feat: Tensor, weight: Tensor) -> bool:
        """For a channels-last map torch reorders the weight and its gradient, however large."""
        return (
            runs_eagerly_on_cpu(feat)
            and weight.numel() > 2 * feat.numel()
            and not weight.is_contiguous(memory_format=torch.channels_last)
            and not feat.is_contiguous()
            and feat.is_contiguous(memory_format=torch.channels_last)
        )

    def _misses_onednn(self, feat: Tensor) -> bool:
        """On one thread torch gives a 1x1 convolution to MKL, which may leave AVX-512 unused."""
        return (
            self.kernel_size == self.stride == (1, 1)
            and self.padding == (0, 0)
            and self.groups == 1
            and CPU_CAPABILITY == "AVX512"
            and runs_eagerly_on_cpu(feat)
            and torch.get_num_threads() == 1
        )

    def _takes_winograd(self, feat: Tensor) -> bool:
        return (
            is_same_size_conv(self, 3)
            and runs_eagerly_on_cpu(feat)
            and feat.shape[1] == self.in_channels
            and has_onednn()
            and winograd_is_faster(feat.shape, self.out_channels)
        )
