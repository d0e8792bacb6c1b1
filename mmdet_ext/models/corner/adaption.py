"""Feature adaption: how the pooled map is re-sampled before the grouping's branch reads it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import ClassVar, NamedTuple

import torch
from mmdet.registry import TASK_UTILS
from torch import Tensor, nn

from mmdet_ext.functional.corner.keypoints import TOWARD_CENTER
from mmdet_ext.models.corner.layers import Layers
from mmdet_ext.models.corner.plain_layers import (
    IsPlain,
    is_plain_block,
    is_plain_branch,
    is_plain_deform_conv,
)
from mmdet_ext.ops.branch import Branch, ConvBlock
from mmdet_ext.ops.cells import conv_at, gather_cells, kernel_taps
from mmdet_ext.ops.cross_star import cross_star, cross_star_layers
from mmdet_ext.ops.deform import DeformConv


class Adapted(NamedTuple):
    """An adaption's results at N cells. None where it has no such thing."""

    feats: Tensor  # (N, channels)
    guiding_shifts: Tensor | None = None  # (N, 2)
    offset_field: Tensor | None = None  # (N, 2 * T): (dy, dx) of each tap


class Adaption(ABC):
    """The base of ``bbox_head.adaption``. The head owns the layers, so that names are stock's.

    Attributes:
        layer_checks: For each layer that ``adapt`` reads without calling it, whether that is exact.
    """

    layer_checks: ClassVar[Mapping[str, IsPlain]] = {}

    @abstractmethod
    def build_layers(
        self, channels: int, feat_channels: int, kernel_size: int
    ) -> dict[str, nn.Module]:
        """New layers for one corner on one level.

        Args:
            channels: Of the pooled map, and of the adapted features.
            feat_channels: Inside a branch.
            kernel_size: Of the deformable convolution.

        Returns:
            The layers by name. The head stores them as ``tl_<name>`` and ``br_<name>``.
        """

    @abstractmethod
    def adapt(self, layers: Layers, pooled: Tensor, cell_inds: Tensor, kind: str) -> Adapted:
        """Compute the adapted features at chosen cells.

        Args:
            layers: Holds those from ``build_layers``.
            pooled: (B, channels, H, W).
            cell_inds: (N,), into B * H * W.
            kind: "tl" or "br".

        Returns:
            The features, and the guiding shifts if there are any, which the head then trains.
        """


@TASK_UTILS.register_module(force=True)
class CrossStarAdaption(Adaption):
    """The taps' offsets are a learned linear function of the guiding shift."""

    layer_checks: ClassVar = dict(
        guiding_shift=is_plain_branch,
        dcn_offset=partial(is_plain_block, kernel_size=1),
        feat_adaption=is_plain_deform_conv,
    )

    def build_layers(
        self, channels: int, feat_channels: int, kernel_size: int
    ) -> dict[str, nn.Module]:
        return cross_star_layers(channels, channels, feat_channels, kernel_size)

    def adapt(self, layers: Layers, pooled: Tensor, cell_inds: Tensor, kind: str) -> Adapted:
        star = cross_star(
            pooled,
            cell_inds,
            guiding_shift=layers["guiding_shift"],
            dcn_offset=layers["dcn_offset"],
            feat_adaption=layers["feat_adaption"],
        )
        return Adapted(star.features, star.guiding_shift, star.field)


@TASK_UTILS.register_module(force=True)
class NoAdaption(Adaption):
    """The pooled map as it is."""

    def build_layers(
        self, channels: int, feat_channels: int, kernel_size: int
    ) -> dict[str, nn.Module]:
        return {}

    def adapt(self, layers: Layers, pooled: Tensor, cell_inds: Tensor, kind: str) -> Adapted:
        return Adapted(gather_cells(pooled, cell_inds))


@TASK_UTILS.register_module(force=True)
class DeformableAdaption(Adaption):
    """A 3x3 convolution, zero at first, predicts the taps' offsets without any guidance."""

    layer_checks: ClassVar = dict(
        dcn_offset=partial(is_plain_block, kernel_size=3), feat_adaption=is_plain_deform_conv
    )

    def build_layers(
        self, channels: int, feat_channels: int, kernel_size: int
    ) -> dict[str, nn.Module]:
        dcn_offset = ConvBlock(channels, 2 * kernel_size**2, 3)
        for parameter in dcn_offset.parameters():
            nn.init.zeros_(parameter)
        feat_adaption = DeformConv(channels, channels, kernel_size)
        return dict(feat_adaption=feat_adaption, dcn_offset=dcn_offset)

    def adapt(self, layers: Layers, pooled: Tensor, cell_inds: Tensor, kind: str) -> Adapted:
        offset_field = conv_at(pooled, layers["dcn_offset"].conv, cell_inds)
        feats = layers["feat_adaption"].at(pooled, offset_field, cell_inds)
        return Adapted(feats, offset_field=offset_field)


@TASK_UTILS.register_module(force=True)
class RoIConvAdaption(Adaption):
    """The taps spread evenly over the box that the guiding shift implies, corner to corner."""

    layer_checks: ClassVar = dict(guiding_shift=is_plain_branch, feat_adaption=is_plain_deform_conv)

    def build_layers(
        self, channels: int, feat_channels: int, kernel_size: int
    ) -> dict[str, nn.Module]:
        feat_adaption = DeformConv(channels, channels, kernel_size)
        return dict(feat_adaption=feat_adaption, guiding_shift=Branch(channels, feat_channels, 2))

    def adapt(self, layers: Layers, pooled: Tensor, cell_inds: Tensor, kind: str) -> Adapted:
        guiding_shifts = layers["guiding_shift"].at(pooled, cell_inds)
        kernel_size = layers["feat_adaption"].weight.shape[-1]
        taps = torch.stack(kernel_taps(kernel_size, cell_inds.device), 1)  # (T, 2) x and y
        # A guiding shift is half the box. The taps lie from -1 to 1 such halves round its center.
        taps_in_box = taps / max(kernel_size // 2, 1)
        points = guiding_shifts.detach()[:, None] * (TOWARD_CENTER[kind] + taps_in_box)
        offset_field = (points - taps).flip(2).flatten(1)  # (x, y) to (dy, dx)
        feats = layers["feat_adaption"].at(pooled, offset_field, cell_inds)
        return Adapted(feats, guiding_shifts, offset_field)
