"""Whether a layer still is what the head built, so that running it at chosen cells is exact.

There a layer's weights are read and the layer is not called. Anything that a user has added to it
would be passed over: a norm, an activation, a dilation or a hook.
"""

from collections.abc import Callable

from torch import nn

from mmdet_ext.models.overrides import is_altered
from mmdet_ext.ops.branch import Branch, ConvBlock
from mmdet_ext.ops.conv import is_same_size_conv
from mmdet_ext.ops.deform import DeformConv

IsPlain = Callable[[nn.Module], bool]


def is_plain_branch(layer: nn.Module) -> bool:
    """Whether it is a 3x3 convolution, a ReLU and a 1x1 convolution, and nothing else."""
    if not _is_exactly(layer, Branch):
        return False
    blocks = list(layer.children())
    return (
        len(blocks) == 2
        and is_plain_block(blocks[0], kernel_size=3, relu=True)
        and is_plain_block(blocks[1], kernel_size=1)
    )


def is_plain_block(layer: nn.Module, kernel_size: int, relu: bool = False) -> bool:
    """Whether it is one convolution, with a ReLU if ``relu``."""
    if not _is_exactly(layer, ConvBlock):
        return False
    children = dict(layer.named_children())
    if list(children) != (["conv", "activate"] if relu else ["conv"]):
        return False
    if relu and not _is_exactly(children["activate"], nn.ReLU):
        return False
    return _is_plain_conv(children["conv"], kernel_size)


def is_plain_deform_conv(layer: nn.Module) -> bool:
    return _is_exactly(layer, DeformConv)


def _is_plain_conv(conv: nn.Module, kernel_size: int) -> bool:
    is_known = type(conv) is nn.Conv2d or type(conv).__module__.startswith("mmdet_ext.")
    if not is_known or not isinstance(conv, nn.Conv2d) or is_altered(conv):
        return False
    return is_same_size_conv(conv, kernel_size)


def _is_exactly(layer: nn.Module, layer_type: type) -> bool:
    return type(layer) is layer_type and not is_altered(layer)
