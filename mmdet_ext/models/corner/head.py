"""CentripetalNet's head."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from mmdet.models import dense_heads as stock
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.utils import unpack_gt_instances
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures import SampleList
from mmdet.utils import InstanceList, OptInstanceList
from mmengine.logging import print_log
from torch import Tensor, nn
from torch.func import functional_call

from mmdet_ext.functional.batch import BatchGT
from mmdet_ext.functional.corner.keypoints import BR, CORNERS, CT, TL
from mmdet_ext.functional.detections import Detections
from mmdet_ext.functional.devices import HOST
from mmdet_ext.models.channels_last import suits_channels_last
from mmdet_ext.models.corner import stock_path
from mmdet_ext.models.corner.adaption import Adaption, CrossStarAdaption
from mmdet_ext.models.corner.decoding import find_keypoints, find_pairs, post_process
from mmdet_ext.models.corner.grouping import EMB_BRANCH, CentripetalGrouping, Grouping
from mmdet_ext.models.corner.layers import KeypointPool, heatmap_branch, keypoint_branch
from mmdet_ext.models.corner.losses import level_targets, stack_losses
from mmdet_ext.models.corner.outputs import (
    LevelOutputs,
    SparseOutputs,
    from_stock_order,
    to_stock_order,
)
from mmdet_ext.models.corner.settings import DecodeConfig
from mmdet_ext.models.geometry import ImageGeometry
from mmdet_ext.models.nms import known_nms_type
from mmdet_ext.models.overrides import log_stock_path, overridden_method
from mmdet_ext.models.unpack import concat_gt, ignore_regions, move_results
from mmdet_ext.models.whole_weights import WholeWeights
from mmdet_ext.ops.branch import Branch
from mmdet_ext.registry import replaces_stock

Config = Mapping[str, Any]


@replaces_stock(MODELS)
class CentripetalHead(WholeWeights, stock.CentripetalHead):
    """mmdet's ``CentripetalHead``, with its parameters in their order, at less cost.

    ``loss`` and ``predict`` compute only the pooling and the heatmaps everywhere, and the other
    branches at the corners' cells. ``forward``, ``loss_by_feat`` and ``predict_by_feat`` work on
    whole maps, as stock's do. A subclass may override any of stock's methods; see
    ``stock_path.py``. ``decoding.py`` shows how two corners become a box.

    Args:
        num_classes: The number of classes, C.
        in_channels: Of the input maps.
        num_feat_levels: The maps that are supervised: the hourglass's stacks, or 1 under a neck.
            The last one predicts.
        corner_emb_channels: Of stock's embedding branches, which CentripetalNet never runs. They
            are kept, frozen, so that checkpoints load; 0 leaves them out.
        train_cfg: Unused.
        test_cfg: See ``DecodeConfig``.
        loss_heatmap: The loss of the heatmaps.
        loss_embedding: Unused, which a log line says; ``EmbeddingGrouping`` has its own weights.
        loss_offset: The loss of the offsets within a cell.
        centripetal_shift_channels: Must be 2.
        guiding_shift_channels: Must be 2.
        feat_adaption_conv_kernel: The size of the deformable kernel; odd.
        loss_guiding_shift: The loss of the guiding shifts.
        loss_centripetal_shift: The loss of the centripetal shifts.
        init_cfg: As in mmengine. Without it, the layers start as stock's do.
        feat_channels: The width inside each branch. From here on, stock lacks the arguments.
        pool_channels: The width of the maps that are pooled.
        norm_cfg: The norm of the pooling blocks.
        grouping: How corners find each other; see ``grouping.py``.
        adaption: How the grouping's features are sampled; see ``adaption.py``.
        ignore_crowds: Whether background in an ignore region is left out of the loss.
    """

    has_class_heatmaps = True  # if not, one heatmap serves all, and classify_pairs gives the class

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
        if centripetal_shift_channels != 2 or guiding_shift_channels != 2:
            raise ValueError(
                f"A shift has 2 channels, but centripetal_shift_channels is "
                f"{centripetal_shift_channels} and guiding_shift_channels {guiding_shift_channels}."
            )
        # Stock's constructor calls _init_layers, which needs these.
        self.feat_channels = feat_channels
        self.pool_channels = pool_channels
        self.norm_cfg = norm_cfg
        self.grouping: Grouping = TASK_UTILS.build(grouping)
        self.adaption: Adaption = TASK_UTILS.build(adaption)
        self.ignore_crowds = ignore_crowds
        self.keypoint_kinds = (TL, BR, CT) if self.grouping.uses_centers else CORNERS
        super().__init__(
            num_classes=num_classes,
            in_channels=in_channels,
            num_feat_levels=num_feat_levels,
            corner_emb_channels=corner_emb_channels,
            train_cfg=train_cfg,
            test_cfg=test_cfg,
            loss_heatmap=loss_heatmap,
            loss_embedding=None,
            loss_offset=loss_offset,
            feat_adaption_conv_kernel=feat_adaption_conv_kernel,
            loss_guiding_shift=loss_guiding_shift,
            loss_centripetal_shift=loss_centripetal_shift,
        )
        self.init_cfg = init_cfg  # which stock's constructor refuses
        if test_cfg is not None:  # refuse a bad one now, and not after the first epoch
            stock_path.check_decoding(self)
        self._log_unread_settings(loss_embedding)

    def _log_unread_settings(self, loss_embedding: Config | None) -> None:
        """Name each setting that was given and has no effect. A bad ``test_cfg`` is refused."""
        cfg = DecodeConfig.from_test_cfg(self.test_cfg)
        advice = {
            f"test_cfg.{name}": advice
            for name, advice in self.grouping.unread_test_cfg.items()
            if getattr(cfg, name) != getattr(DecodeConfig, name)
        }
        if loss_embedding is not None:
            advice["loss_embedding"] = "EmbeddingGrouping has pull_weight and push_weight"
        if self.grouping.branch == EMB_BRANCH and self.corner_emb_channels > 1:
            advice["corner_emb_channels"] = "the grouping's dims sets the embeddings' length"
        for setting, text in advice.items():
            message = f"{setting} is not read under {type(self.grouping).__name__}: {text}."
            print_log(message, logger="current", level=logging.WARNING)

    def _init_layers(self) -> None:
        """Add ``tl_pool``, ``br_pool``, ``tl_heat`` and so on, each a list over the levels."""
        if stock_path.builds_layers(self):
            super()._init_layers()
            return
        layers = {
            kind: [self._build_keypoint_layers(kind) for _ in range(self.num_feat_levels)]
            for kind in self.keypoint_kinds
        }
        self._layer_names = {kind: list(levels[0]) for kind, levels in layers.items()}
        # In stock's order, since an optimizer's state is restored by position.
        for name in self._layer_names[TL]:
            for kind, levels in layers.items():
                if name in self._layer_names[kind]:
                    layer_list = nn.ModuleList(level[name] for level in levels)
                    self.add_module(f"{kind}_{name}", layer_list)

    def _build_keypoint_layers(self, kind: str) -> dict[str, nn.Module]:
        """The layers of one kind of keypoint on one level, with their initial weights."""
        channels = self.in_channels
        feat_channels = self.feat_channels
        num_heatmaps = self.num_classes if self.has_class_heatmaps else 1
        layers: dict[str, nn.Module] = dict(
            pool=KeypointPool(channels, self.pool_channels, kind, self.norm_cfg),
            heat=heatmap_branch(channels, feat_channels, num_heatmaps),
            off=keypoint_branch(channels, feat_channels, 2),
        )
        if kind == CT:
            return layers
        if self.with_corner_emb:  # stock's embedding branch, frozen unless the grouping reads it
            is_read = self.grouping.branch == EMB_BRANCH
            dims = self.grouping.channels if is_read else self.corner_emb_channels
            layers[EMB_BRANCH] = Branch(channels, feat_channels, dims).requires_grad_(is_read)
        layers |= self.adaption.build_layers(
            channels, feat_channels, self.feat_adaption_conv_kernel
        )
        if self.grouping.branch not in layers:
            layers[self.grouping.branch] = Branch(channels, feat_channels, self.grouping.channels)
        return layers

    def init_weights(self) -> None:
        """Apply ``init_cfg``. Our layers are built with their initial weights; stock's are not."""
        if stock_path.runs_layers(self):
            super().init_weights()
        else:
            BaseDenseHead.init_weights(self)

    def forward_single(self, x: Tensor, lvl_ind: int) -> list[Tensor | None]:
        """One level's whole maps. Stock's ``forward`` calls this for each level.

        Args:
            x: (B, in_channels, H, W).
            lvl_ind: The level.

        Returns:
            For the top-left and then the bottom-right corner: heatmap logits (B, C, H, W); then
            offsets, guiding shifts and centripetal shifts, each (B, 2, H, W). Guiding shifts are
            None if the adaption has none, and embeddings take the centripetal shifts' place if the
            grouping uses them. A grouping that uses centers adds their heatmap and offsets.
        """
        if stock_path.runs_layers(self):
            return super().forward_single(x, lvl_ind)
        outputs = self._forward_sparse_single(x, lvl_ind)
        return to_stock_order({kind: outputs[kind].to_dense() for kind in outputs})

    def forward_sparse(self, x: Sequence[Tensor], lvl_ind: int = -1) -> dict[str, SparseOutputs]:
        """Compute one level's heatmaps, and leave the other branches until they are read.

        Args:
            x: Each level's map (B, in_channels, H, W).
            lvl_ind: The level; by default the last, which predicts.

        Returns:
            The outputs for "tl" and "br", and for "ct" if the grouping uses centers.
        """
        if len(x) < self.num_feat_levels:
            raise ValueError(
                f"num_feat_levels is {self.num_feat_levels}, but the head got {len(x)} maps. "
                "Set it to the backbone's number of stacks, or to 1 under a neck."
            )
        return self._forward_sparse_single(x[: self.num_feat_levels][lvl_ind], lvl_ind)

    def _forward_sparse_single(self, x: Tensor, lvl_ind: int) -> dict[str, SparseOutputs]:
        layers = {
            kind: {name: getattr(self, f"{kind}_{name}")[lvl_ind] for name in names}
            for kind, names in self._layer_names.items()
        }
        # The layout carries through the layers, and among them may be a norm that we do not know.
        all_layers = [layer for of_kind in layers.values() for layer in of_kind.values()]
        if suits_channels_last(nn.ModuleList(all_layers)):
            x = x.contiguous(memory_format=torch.channels_last)
        else:
            x = x.contiguous()
        return {
            kind: SparseOutputs(x, kind, layers[kind], self.adaption, self.grouping.branch)
            for kind in layers
        }

    def loss(self, x: Sequence[Tensor], batch_data_samples: SampleList) -> dict[str, list[Tensor]]:
        """The losses, from the backbone's or the neck's maps.

        Args:
            x: Each level's map (B, in_channels, H, W).
            batch_data_samples: Each image's ground truth and meta information.

        Returns:
            As ``loss_by_feat``.
        """
        cause = stock_path.dense_loss_cause(self, CentripetalHead)
        if cause is not None:
            stock_path.announce_dense_maps(self, "its loss", cause)
            return super().loss(x, batch_data_samples)
        gt_instances, gt_instances_ignore, img_metas = unpack_gt_instances(batch_data_samples)
        # A generator: each level's loss follows its forward pass, so that the backward pass frees
        # one level before it starts on the next.
        levels = (self.forward_sparse(x, lvl_ind) for lvl_ind in range(self.num_feat_levels))
        return self._loss_by_outputs(levels, gt_instances, img_metas, gt_instances_ignore)

    def loss_and_proposals(
        self, x: Sequence[Tensor], batch_data_samples: SampleList, corner_topk: int | None = None
    ) -> tuple[dict[str, list[Tensor]], list[Detections]]:
        """``loss``, and the boxes that a mask head trains on.

        Args:
            x: Each level's map (B, in_channels, H, W).
            batch_data_samples: Each image's ground truth and meta information.
            corner_topk: In place of ``test_cfg``'s, for the proposals.

        Returns:
            The losses, and each image's boxes before NMS: best first, in the resized image, on the
            host.
        """
        gt_instances, gt_instances_ignore, img_metas = unpack_gt_instances(batch_data_samples)
        levels: Sequence[LevelOutputs]
        overrides_loss = overridden_method(self, CentripetalHead, ["loss"])
        if overrides_loss or stock_path.dense_loss_cause(self, CentripetalHead):
            losses = self.loss(x, batch_data_samples)
            # That loss does not hand out its maps. The second pass gets copies of the norms'
            # statistics, so that those move once in a step.
            buffers = {name: buffer.clone() for name, buffer in self.named_buffers()}
            with torch.no_grad():
                levels = from_stock_order(functional_call(self, buffers, (x,)))
        else:
            levels = [self.forward_sparse(x, lvl_ind) for lvl_ind in range(self.num_feat_levels)]
            losses = self._loss_by_outputs(levels, gt_instances, img_metas, gt_instances_ignore)
        cfg = DecodeConfig.from_test_cfg(self.test_cfg)
        cfg = replace(cfg, corner_topk=corner_topk or cfg.corner_topk)
        with torch.no_grad():
            proposals, _ = self._find_pairs(levels[-1], img_metas, cfg)
        return losses, proposals

    def loss_by_feat(
        self,
        tl_heats: list[Tensor],
        br_heats: list[Tensor],
        tl_offs: list[Tensor],
        br_offs: list[Tensor],
        tl_guiding_shifts: list[Tensor],
        br_guiding_shifts: list[Tensor],
        tl_centripetal_shifts: list[Tensor],
        br_centripetal_shifts: list[Tensor],
        batch_gt_instances: InstanceList,
        batch_img_metas: list[dict],
        batch_gt_instances_ignore: OptInstanceList = None,
        *,
        ct_heats: list[Tensor] | None = None,
        ct_offs: list[Tensor] | None = None,
    ) -> dict[str, list[Tensor]]:
        """The losses, from the outputs of ``forward``. Each of those is a list over the levels.

        Args:
            tl_heats: The top-left corners' heatmap logits (B, C, H, W).
            br_heats: The bottom-right corners'; likewise below.
            tl_offs: Offsets (B, 2, H, W).
            br_offs: Offsets (B, 2, H, W).
            tl_guiding_shifts: (B, 2, H, W), or None if the adaption has none.
            br_guiding_shifts: (B, 2, H, W), or None.
            tl_centripetal_shifts: (B, 2, H, W), or embeddings (B, dims, H, W).
            br_centripetal_shifts: (B, 2, H, W), or embeddings.
            batch_gt_instances: Each image's ``bboxes`` and ``labels``.
            batch_img_metas: Each image's meta information, with ``batch_input_shape``.
            batch_gt_instances_ignore: Each image's ignore regions, for ``ignore_crowds``.
            ct_heats: The centers' heatmap logits, if the grouping uses centers.
            ct_offs: The centers' offsets, likewise.

        Returns:
            A list of scalars over the levels for each of ``det_loss``, ``off_loss``,
            ``guiding_loss`` and ``centripetal_loss``. Embeddings give ``pull_loss`` and
            ``push_loss`` in place of the last.
        """
        outs = [tl_heats, br_heats, tl_offs, br_offs]
        outs += [tl_guiding_shifts, br_guiding_shifts, tl_centripetal_shifts, br_centripetal_shifts]
        if stock_path.computes_loss(self):
            return super().loss_by_feat(
                *outs, batch_gt_instances, batch_img_metas, batch_gt_instances_ignore
            )
        levels = from_stock_order(outs + self._center_outs(ct_heats, ct_offs))
        return self._loss_by_outputs(
            levels, batch_gt_instances, batch_img_metas, batch_gt_instances_ignore
        )

    def _loss_by_outputs(
        self,
        levels: Iterable[LevelOutputs],
        batch_gt_instances: InstanceList,
        batch_img_metas: Sequence[dict],
        batch_gt_instances_ignore: OptInstanceList,
    ) -> dict[str, list[Tensor]]:
        gt = concat_gt(batch_gt_instances, batch_img_metas, self.num_classes)
        ignore_bboxes = ignore_regions(batch_gt_instances_ignore) if self.ignore_crowds else []
        return self._loss_by_gt(levels, gt, ignore_bboxes, batch_img_metas[0]["batch_input_shape"])

    def _loss_by_gt(
        self,
        levels: Iterable[LevelOutputs],
        gt: BatchGT,
        ignore_bboxes: Sequence[Tensor],
        input_shape: Sequence[int],
    ) -> dict[str, list[Tensor]]:
        targets_by_shape = {}  # an hourglass's stacks share theirs
        losses: dict[str, list[Tensor]] = {}
        for outputs in levels:
            feat_shape = outputs[TL].heat_logits.shape
            if feat_shape not in targets_by_shape:
                targets_by_shape[feat_shape] = level_targets(
                    gt, ignore_bboxes, self.keypoint_kinds, outputs[TL].heat_logits, input_shape
                )
            for name, loss in stack_losses(self, outputs, targets_by_shape[feat_shape]).items():
                losses.setdefault(name, []).append(loss)
            del outputs  # free its maps before the generator computes the next level
        return losses

    @torch.no_grad()
    def predict(
        self, x: Sequence[Tensor], batch_data_samples: SampleList, rescale: bool = False
    ) -> InstanceList:
        """The detections, from the backbone's or the neck's maps.

        Args:
            x: Each level's map (B, in_channels, H, W).
            batch_data_samples: Each image's meta information.
            rescale: Whether boxes are in pixels of the original image, not of the resized one.

        Returns:
            As ``predict_by_feat``.
        """
        self.require_whole_weights()
        cause = stock_path.dense_predict_cause(self, CentripetalHead)
        if cause is not None:
            stock_path.announce_dense_maps(self, "its prediction", cause)
            return super().predict(x, batch_data_samples, rescale)
        img_metas = [sample.metainfo for sample in batch_data_samples]
        return self._predict_by_outputs(self.forward_sparse(x), img_metas, rescale, with_nms=True)

    def predict_by_feat(
        self,
        tl_heats: list[Tensor],
        br_heats: list[Tensor],
        tl_offs: list[Tensor],
        br_offs: list[Tensor],
        tl_guiding_shifts: list[Tensor],
        br_guiding_shifts: list[Tensor],
        tl_centripetal_shifts: list[Tensor],
        br_centripetal_shifts: list[Tensor],
        batch_img_metas: list[dict] | None = None,
        rescale: bool = False,
        with_nms: bool = True,
        *,
        ct_heats: list[Tensor] | None = None,
        ct_offs: list[Tensor] | None = None,
    ) -> InstanceList:
        """The detections, from the last level of the outputs of ``forward``.

        Args:
            tl_heats: This and the other maps are as in ``loss_by_feat``.
            batch_img_metas: Each image's meta information, with ``batch_input_shape``.
            rescale: Whether boxes are in pixels of the original image, not of the resized one.
            with_nms: Whether to apply ``test_cfg.nms`` and ``test_cfg.max_per_img``.

        Returns:
            Each image's ``bboxes`` (M, 4), ``scores`` (M,) and ``labels`` (M,), best first.
        """
        self.require_whole_weights()
        outs = [tl_heats, br_heats, tl_offs, br_offs]
        outs += [tl_guiding_shifts, br_guiding_shifts, tl_centripetal_shifts, br_centripetal_shifts]
        if stock_path.decodes(self):
            return super().predict_by_feat(
                *outs, batch_img_metas=batch_img_metas, rescale=rescale, with_nms=with_nms
            )
        if batch_img_metas is None:
            raise ValueError("predict_by_feat needs batch_img_metas, for the size of the input.")
        levels = from_stock_order(outs + self._center_outs(ct_heats, ct_offs))
        return self._predict_by_outputs(levels[-1], batch_img_metas, rescale, with_nms)

    def _predict_by_outputs(
        self, outputs: LevelOutputs, batch_img_metas: Sequence[dict], rescale: bool, with_nms: bool
    ) -> InstanceList:
        cfg = DecodeConfig.from_test_cfg(self.test_cfg)
        if with_nms and cfg.nms and known_nms_type(cfg.nms) is None:
            log_stock_path(self, "its NMS", f"test_cfg.nms={dict(cfg.nms)}")
        batch_pairs, geometries = self._find_pairs(outputs, batch_img_metas, cfg)
        batch_dets = self.classify_pairs(outputs, batch_pairs, geometries)
        results_list = [
            post_process(dets, geometry, cfg, rescale, with_nms)
            for dets, geometry in zip(batch_dets, geometries, strict=True)
        ]
        return move_results(results_list, outputs[TL].heat_logits.device)

    def _find_pairs(
        self, outputs: LevelOutputs, batch_img_metas: Sequence[dict], cfg: DecodeConfig
    ) -> tuple[list[Detections], list[ImageGeometry]]:
        """Each image's boxes before NMS, in pixels of the resized image, and its geometry.

        They are on the host, since pairing and NMS would wait for a GPU many times in each image.
        """
        heat_logits = outputs[TL].heat_logits
        geometries = [ImageGeometry.from_meta(meta, heat_logits, HOST) for meta in batch_img_metas]
        batch_keypoints = find_keypoints(outputs, geometries, self.grouping, cfg)
        batch_pairs = [
            find_pairs(keypoints, self.grouping, cfg, self.min_pair_score(cfg))
            for keypoints in batch_keypoints
        ]
        return batch_pairs, geometries

    def min_pair_score(self, cfg: DecodeConfig) -> float:
        """What two corners must score above, to be given to ``classify_pairs``."""
        return cfg.min_score

    def classify_pairs(
        self,
        outputs: LevelOutputs,
        batch_pairs: Sequence[Detections],
        geometries: Sequence[ImageGeometry],
    ) -> list[Detections]:
        """Settle the classes of the boxes before NMS. Here a box keeps that of its corners.

        Args:
            outputs: Of the level that predicts.
            batch_pairs: Each image's boxes, in pixels of the resized image.
            geometries: Each image's geometry.

        Returns:
            Each image's detections, best first.
        """
        return list(batch_pairs)

    def replaced_predict_step(self) -> str | None:
        """What a subclass or a patch has changed in prediction, which ``forward_sparse`` skips."""
        overrides_predict = overridden_method(self, CentripetalHead, ["predict"])
        return overrides_predict or stock_path.dense_predict_cause(self, CentripetalHead)

    def _center_outs(
        self, ct_heats: list[Tensor] | None, ct_offs: list[Tensor] | None
    ) -> list[list[Tensor]]:
        if not self.grouping.uses_centers:
            return []
        if ct_heats is None or ct_offs is None:
            raise ValueError(
                f"{type(self.grouping).__name__} needs the last two outputs of forward, "
                "as the keywords ct_heats and ct_offs."
            )
        return [ct_heats, ct_offs]
