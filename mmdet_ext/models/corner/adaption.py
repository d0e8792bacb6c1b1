"""Feature adaption: how the pooled map is re-sampled before the grouping's branch reads it."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from mmdet.registry import TASK_UTILS
from torch import Tensor, nn

from mmdet_ext.models.corner.layers import Layers
from mmdet_ext.ops.cells import Branch, Conv, conv_at, read_at, taps
from mmdet_ext.ops.cross_star import cross_star, cross_star_layers
from mmdet_ext.ops.deform import DeformKernel


class Adapted(NamedTuple):
    """At N cells, each (N, .)."""

    features: Tensor
    guiding_shift: Tensor | None = None
    field: Tensor | None = None  # (dy, dx) of each tap


class Adaption(ABC):
    @abstractmethod
    def layers(self, channels: int, hidden: int, kernel: int) -> dict[str, nn.Module]:
        """New layers for one corner of one stack."""

    @abstractmethod
    def at(self, layers: Layers, pooled: Tensor, cells: Tensor, sign: int) -> Adapted: ...


@TASK_UTILS.register_module(force=True)
class CrossStarAdaption(Adaption):
    """The taps' offsets are a learned linear function of the guiding shift."""

    def layers(self, channels: int, hidden: int, kernel: int) -> dict[str, nn.Module]:
        return cross_star_layers(channels, channels, hidden, kernel)

    def at(self, layers: Layers, pooled: Tensor, cells: Tensor, sign: int) -> Adapted:
        parts = layers["guiding_shift"], layers["dcn_offset"], layers["feat_adaption"]
        return Adapted(*cross_star(pooled, cells, *parts))


@TASK_UTILS.register_module(force=True)
class NoAdaption(Adaption):
    """The pooled map as it is."""

    def layers(self, channels: int, hidden: int, kernel: int) -> dict[str, nn.Module]:
        return {}

    def at(self, layers: Layers, pooled: Tensor, cells: Tensor, sign: int) -> Adapted:
        return Adapted(read_at(pooled, cells))


@TASK_UTILS.register_module(force=True)
class DeformableAdaption(Adaption):
    """A 3x3 convolution, zero at first, predicts the taps' offsets without any guidance."""

    def layers(self, channels: int, hidden: int, kernel: int) -> dict[str, nn.Module]:
        dcn_offset = Conv(channels, 2 * kernel * kernel, 3)
        for parameter in dcn_offset.parameters():
            nn.init.zeros_(parameter)
        return dict(feat_adaption=DeformKernel(channels, channels, kernel), dcn_offset=dcn_offset)

    def at(self, layers: Layers, pooled: Tensor, cells: Tensor, sign: int) -> Adapted:
        field = conv_at(pooled, layers["dcn_offset"].conv, cells)
        return Adapted(layers["feat_adaption"](pooled, field, cells), None, field)


@TASK_UTILS.register_module(force=True)
class RoIConvAdaption(Adaption):
    """The taps spread evenly over the box that the guiding shift implies, corner to corner."""

    def layers(self, channels: int, hidden: int, kernel: int) -> dict[str, nn.Module]:
        feat_adaption = DeformKernel(channels, channels, kernel)
        return dict(feat_adaption=feat_adaption, guiding_shift=Branch(channels, hidden, 2))

    def at(self, layers: Layers, pooled: Tensor, cells: Tensor, sign: int) -> Adapted:
        shift = layers["guiding_shift"].at(pooled, cells)
        kernel = layers["feat_adaption"].weight.shape[-1]
        regular = torch.stack(taps(kernel, cells.device), 1)  # (T, 2)
        spread = shift.detach()[:, None] * (sign + regular / max(kernel // 2, 1))
        field = (spread - regular).flip(2).flatten(1)
        return Adapted(layers["feat_adaption"](pooled, field, cells), shift, field)
