"""CentripetalNet's head. Only pooling and heatmaps are dense; the rest is read at corner cells."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.utils import unpack_gt_instances
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmdet_ext.functional.corner.targets import Keypoints, keypoint_targets, taught_cells
from mmdet_ext.functional.detections import Detections
from mmdet_ext.models.corner.adaption import CrossStarAdaption
from mmdet_ext.models.corner.decoding import find_corners, find_pairs, finish
from mmdet_ext.models.corner.grouping import CentripetalGrouping
from mmdet_ext.models.corner.layers import (
    SIGNS,
    KeypointMaps,
    KeypointPool,
    Layers,
    Readings,
    pooled_branch,
)
from mmdet_ext.models.corner.losses import stack_losses
from mmdet_ext.models.corner.settings import Decoding
from mmdet_ext.models.frame import Frame
from mmdet_ext.models.unpack import concat_gt, ignore_regions
from mmdet_ext.models.whole_weights import WholeWeights
from mmdet_ext.ops.cells import Branch, all_cells, as_maps, neighbourhood, read_at
from mmdet_ext.registry import replaces_stock

Config = Mapping[str, Any]
Stack = dict[str, KeypointMaps]  # by the keypoint's prefix


@replaces_stock(MODELS)
class CentripetalHead(WholeWeights, BaseDenseHead):
    """Takes the arguments of mmdet's head of this name, and has its parameters in their order.

    Args beyond stock's:
        feat_channels: The width inside each branch.
        pool_channels: The width of the maps that are pooled.
        norm_cfg: The norm of the pooling blocks.
        grouping: How corners find each other; see ``grouping.py``.
        adaption: How the grouping's features are sampled; see ``adaption.py``.
        ignore_crowds: Do not teach ignore regions as background.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        num_feat_levels: int = 2,
        corner_emb_channels: int = 1,
        train_cfg: Config | None = None,
        test_cfg: Config | None = None,
        loss_heatmap: Config | None = dict(type="GaussianFocalLoss"),
        loss_embedding: Config | None = None,
        loss_offset: Config | None = dict(type="SmoothL1Loss"),
        *,
        centripetal_shift_channels: int = 2,
        guiding_shift_channels: int = 2,
        feat_adaption_conv_kernel: int = 3,
        loss_guiding_shift: Config = dict(type="SmoothL1Loss", loss_weight=0.05),
        loss_centripetal_shift: Config = dict(type="SmoothL1Loss"),
        init_cfg: Config | None = None,
        feat_channels: int = 256,
        pool_channels: int = 128,
        norm_cfg: Config = dict(type="BN"),
        grouping: Config = dict(type=CentripetalGrouping),
        adaption: Config = dict(type=CrossStarAdaption),
        ignore_crowds: bool = False,
    ) -> None:
        super().__init__(init_cfg)
        if (centripetal_shift_channels, guiding_shift_channels) != (2, 2):
            raise ValueError(
                f"A shift has 2 channels, but centripetal_shift_channels is "
                f"{centripetal_shift_channels} and guiding_shift_channels {guiding_shift_channels}."
            )
        self.num_classes, self.in_channels = num_classes, in_channels
        self.num_feat_levels, self.ignore_crowds = num_feat_levels, ignore_crowds
        self.train_cfg, self.test_cfg = train_cfg, test_cfg
        Decoding.read(test_cfg)  # refuse a bad one now, and not after the first epoch
        self.grouping, self.adaption = TASK_UTILS.build(grouping), TASK_UTILS.build(adaption)
        self.loss_heatmap = loss_heatmap and MODELS.build(loss_heatmap)
        self.loss_offset = loss_offset and MODELS.build(loss_offset)
        self.loss_guiding_shift = MODELS.build(loss_guiding_shift)
        self.loss_centripetal_shift = MODELS.build(loss_centripetal_shift)

        def new_layers(sign: int) -> dict[str, nn.Module]:
            widths = in_channels, feat_channels
            layers: dict[str, nn.Module] = dict(
                pool=KeypointPool(in_channels, pool_channels, sign, norm_cfg),
                heat=pooled_branch(*widths, num_classes, prior=0.1),
                off=pooled_branch(*widths, 2),
            )
            if sign:
                if corner_emb_channels:  # stock has these, but its CentripetalNet never runs them
                    layers["emb"] = Branch(*widths, corner_emb_channels).requires_grad_(False)
                layers |= self.adaption.layers(*widths, feat_adaption_conv_kernel)
                layers[self.grouping.branch] = Branch(*widths, self.grouping.channels)
            return layers

        self.kinds = ("tl", "br", "ct") if self.grouping.uses_centres else ("tl", "br")
        made = {k: [new_layers(SIGNS[k]) for _ in range(num_feat_levels)] for k in self.kinds}
        for name in made["tl"][0]:
            for kind, stacks in made.items():
                if name in stacks[0]:
                    self.add_module(f"{kind}_{name}", nn.ModuleList(s[name] for s in stacks))

    def layers(self, kind: str, stack: int) -> Layers:
        """The layers of one kind of keypoint on one stack."""
        return {
            name.removeprefix(f"{kind}_"): module[stack]
            for name, module in self._modules.items()
            if name.startswith(f"{kind}_")
        }

    def keypoint_maps(self, feats: Sequence[Tensor], stack: int) -> Stack:
        """The heatmaps of one stack; its other predictions are computed where they are read."""
        if len(feats) < self.num_feat_levels:
            raise ValueError(
                f"num_feat_levels is {self.num_feat_levels}, but the head got {len(feats)} maps. "
                "Set it to the backbone's number of stacks, or to 1 under a neck."
            )
        feat = feats[: self.num_feat_levels][stack].contiguous(memory_format=torch.channels_last)
        maps = {}
        for kind in self.kinds:
            layers = self.layers(kind, stack)
            pooled = layers["pool"](feat)
            read = partial(self._read, layers, pooled, SIGNS[kind])
            maps[kind] = KeypointMaps(layers["heat"](pooled), read)
        return maps

    def _read(self, layers: Layers, pooled: Tensor, sign: int, cells: Tensor) -> Readings:
        offset = layers["off"].at(pooled, cells)
        if not sign:
            return Readings(offset)
        # The code's branch looks at 3x3 adapted cells. Each is adapted once, however many
        # corners want it, so that no number of corners costs more than the dense form.
        near, on_map = neighbourhood(cells, 3, pooled.shape)
        if torch.onnx.is_in_onnx_export():  # a traced graph needs a fixed number of cells
            needed, index = near.flatten(), torch.arange(near.numel()).view_as(near)
        else:
            needed, index = near.unique(return_inverse=True)
        features, shift, _ = self.adaption.at(layers, pooled, needed, sign)
        code = layers[self.grouping.branch].on_rows(features, index, on_map)
        return Readings(offset, None if shift is None else shift.index_select(0, index[:, 4]), code)

    def forward(self, feats: Sequence[Tensor]) -> tuple[list[Any], ...]:
        """Stock's dense outputs, each a list over the stacks.

        They are the heatmaps, offsets, guiding shifts and codes, each for every kind of keypoint
        in turn. A map that the head does not have is None.
        """
        stacks = []
        for stack in range(self.num_feat_levels):
            dense = []
            for heat, read in self.keypoint_maps(feats, stack).values():
                rest = [None if r is None else as_maps(r, heat) for r in read(all_cells(heat))]
                dense.append([None if m is None else m.contiguous() for m in (heat, *rest)])
            stacks.append([maps for output in zip(*dense, strict=True) for maps in output])
        return tuple(map(list, zip(*stacks, strict=True)))

    def _from_dense(self, outputs: Sequence[Sequence[Any]], stack: int) -> Stack:
        def read(rest: Sequence[Any], cells: Tensor) -> Readings:
            offset, *others = rest
            return Readings(
                read_at(offset, cells), *(None if m is None else read_at(m, cells) for m in others)
            )

        maps = {}
        for index, kind in enumerate(self.kinds):
            heat, *rest = (output[stack] for output in outputs[index :: len(self.kinds)])
            maps[kind] = KeypointMaps(heat, partial(read, rest))
        return maps

    def losses(
        self,
        stacks: Iterable[Stack],
        batch_gt_instances: Sequence[InstanceData],
        batch_img_metas: Sequence[dict],
        batch_gt_instances_ignore: Sequence[InstanceData | None] | None = None,
    ) -> dict[str, list[Tensor]]:
        """Each loss as a list over the stacks."""
        truth = concat_gt(batch_gt_instances, batch_img_metas, self.num_classes)
        crowds = ignore_regions(batch_gt_instances_ignore) if self.ignore_crowds else []
        input_shape, signs = batch_img_metas[0]["batch_input_shape"], [SIGNS[k] for k in self.kinds]

        @cache
        def targets(shape: torch.Size) -> tuple[dict[str, Keypoints], dict[str, Tensor]]:
            found = keypoint_targets(truth, signs, shape, input_shape)
            by_kind = dict(zip(self.kinds, found, strict=True))
            heats = {kind: target.heat for kind, target in by_kind.items() if crowds}
            return by_kind, {
                k: taught_cells(heat, crowds, input_shape) for k, heat in heats.items()
            }

        def of_stack(maps: Stack) -> dict[str, Tensor]:
            return stack_losses(self, self.grouping, maps, *targets(maps["tl"].heat.shape))

        each = list(map(of_stack, stacks))
        return {name: [losses[name] for losses in each] for name in each[0]}

    def pairs(self, maps: Stack, metas: Iterable[Config]) -> list[tuple[Detections, Frame]]:
        """Each image's boxes before NMS, in pixels of the resized image."""
        settings = Decoding.read(self.test_cfg)
        frames = [Frame.read(meta, maps["tl"].heat) for meta in metas]
        images = zip(find_corners(maps, frames, self.grouping, settings), frames, strict=True)
        return [(find_pairs(corners, self.grouping, settings), frame) for corners, frame in images]

    def _detect(
        self, maps: Stack, metas: Iterable[Config], rescale: bool, with_nms: bool
    ) -> list[InstanceData]:
        self.require_whole_weights()
        settings = Decoding.read(self.test_cfg)
        return [finish(*image, settings, rescale, with_nms) for image in self.pairs(maps, metas)]

    def loss(self, x: Sequence[Tensor], batch_data_samples: SampleList) -> dict[str, list[Tensor]]:
        truths, ignored, metas = unpack_gt_instances(batch_data_samples)
        # One at a time: the backward pass then frees each stack before it starts on the next.
        stacks = (self.keypoint_maps(x, stack) for stack in range(self.num_feat_levels))
        return self.losses(stacks, truths, metas, ignored)

    @torch.no_grad()
    def predict(
        self, x: Sequence[Tensor], batch_data_samples: SampleList, rescale: bool = False
    ) -> list[InstanceData]:
        metas = [sample.metainfo for sample in batch_data_samples]
        return self._detect(self.keypoint_maps(x, -1), metas, rescale, with_nms=True)

    def loss_by_feat(self, *arguments: Any, **named: Any) -> dict[str, list[Tensor]]:
        """The losses from the outputs of ``forward``, followed by the arguments of ``losses``."""
        count = 4 * len(self.kinds)
        stacks = [self._from_dense(arguments[:count], s) for s in range(self.num_feat_levels)]
        return self.losses(stacks, *arguments[count:], **named)

    def predict_by_feat(self, *arguments: Any, **named: Any) -> list[InstanceData]:
        """The detections from the outputs of ``forward``, followed by stock's other arguments."""
        count = 4 * len(self.kinds)

        def detect(
            batch_img_metas: Iterable[Config], rescale: bool = False, with_nms: bool = True
        ) -> list[InstanceData]:
            maps = self._from_dense(arguments[:count], -1)
            return self._detect(maps, batch_img_metas, rescale, with_nms)

        return detect(*arguments[count:], **named)
