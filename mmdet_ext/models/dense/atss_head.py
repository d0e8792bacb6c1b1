"""ATSS's head: stock's layers and arguments, with our loss and prediction."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models import dense_heads as stock
from mmdet.models.task_modules import MaxIoUAssigner
from mmdet.registry import MODELS
from mmdet.utils import (
    ConfigType,
    InstanceList,
    MultiConfig,
    OptConfigType,
    OptInstanceList,
    reduce_mean,
)
from torch import Tensor, nn

from mmdet_ext.functional.dense.regression import PointRegression
from mmdet_ext.functional.dense.selection import SpatialScaleSelection
from mmdet_ext.models.dense.core import DenseCore
from mmdet_ext.models.dense.losses import (
    centerness_loss,
    cls_loss,
    positives_loss,
    sampler_avg_factor,
)
from mmdet_ext.registry import replaces_stock

BINARY_CROSS_ENTROPY = dict(type="CrossEntropyLoss", use_sigmoid=True)
CLS_INIT = dict(type="Normal", name="atss_cls", std=0.01, bias_prob=0.01)
STOCK_INIT = dict(type="Normal", layer="Conv2d", std=0.01, override=CLS_INIT)
# As in the authors' code, a point's box starts as the usual anchor, with each side 4 strides away.
# From 0, half of the distances would start where ReLU has no gradient.
DISTANCES_INIT = dict(type="Normal", name="atss_reg", std=0.01, bias=4.0)


@replaces_stock(MODELS)
class ATSSHead(DenseCore, stock.ATSSHead):
    """mmdet's ``ATSSHead``, which here takes every choice of the paper's experiments.

    The arguments up to ``test_cfg`` are stock's, with its defaults. Some take more here.

    Args:
        num_classes: The number of classes.
        in_channels: Of the neck's maps.
        pred_kernel_size: Of the convolutions that predict from the towers.
        stacked_convs: The 3x3 convolutions in each of the two towers.
        conv_cfg: The type of the towers' convolutions; by default ``Conv2d``.
        norm_cfg: The towers' norm.
        reg_decoded_bbox: Give ``loss_bbox`` boxes, as an IoU loss needs, and not deltas.
        loss_centerness: The loss of the centerness. ``None`` removes that branch.
        init_cfg: How the weights start. By default, distances from a point start at 4 strides.
        feat_channels: The width of the towers.
        anchor_generator: The anchors of each level. It may be a ``MlvlPointGenerator``.
        bbox_coder: Turns a box into deltas from its anchor, and back. ``DistancePointBBoxCoder``
            regresses from each prior's center.
        loss_cls: The loss of the class scores.
        loss_bbox: The loss of the positives' boxes.
        train_cfg: Its keys are ``assigner``, ``sampler``, ``allowed_border`` (-1) and
            ``pos_weight`` (-1). The assigner may also be a ``MaxIoUAssigner`` or a
            ``SpatialScaleAssigner``.
        test_cfg: Its keys are ``nms``, ``max_per_img``, ``score_thr`` (0), ``nms_pre`` (-1),
            ``min_bbox_size`` (-1) and, beyond stock's, ``box_voting`` (False): with it, a box that
            NMS keeps moves to the weighted mean of those that overlap it.
        with_scale: Multiply each level's box predictions by a learned scalar.
        in_gt_box: Ignore positives whose center is outside their box.
        ignore_crowds: Ignore negatives whose center is in an ignore region.
        positive_for_every_box: Give every box a positive, however small or thin it is. Its
            centerness target is at least 0.5. Distances from a point are then signed, so that a
            checkpoint needs the setting that it was trained with.
    """

    stock_head = stock.ATSSHead
    stock_loss_steps = (
        "get_anchors",
        "get_targets",
        "_get_targets_single",
        "get_num_level_anchors_inside",
        "loss_by_feat_single",
        "centerness_target",
    )
    scales: nn.ModuleList
    loss_centerness: Any

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        pred_kernel_size: int = 3,
        stacked_convs: int = 4,
        conv_cfg: OptConfigType = None,
        norm_cfg: OptConfigType = dict(type="GN", num_groups=32, requires_grad=True),
        reg_decoded_bbox: bool = True,
        loss_centerness: OptConfigType = BINARY_CROSS_ENTROPY,
        init_cfg: MultiConfig = STOCK_INIT,
        *,
        feat_channels: int = 256,
        anchor_generator: ConfigType = dict(
            type="AnchorGenerator",
            scales=[8, 16, 32],
            ratios=[0.5, 1.0, 2.0],
            strides=[4, 8, 16, 32, 64],
        ),
        bbox_coder: ConfigType = dict(type="DeltaXYWHBBoxCoder"),
        loss_cls: ConfigType = dict(type="CrossEntropyLoss", use_sigmoid=True),
        loss_bbox: ConfigType = dict(type="SmoothL1Loss", beta=1 / 9),
        train_cfg: OptConfigType = None,
        test_cfg: OptConfigType = None,
        with_scale: bool = True,
        in_gt_box: bool = False,
        ignore_crowds: bool = False,
        positive_for_every_box: bool = False,
    ) -> None:
        super().__init__(
            num_classes=num_classes,
            in_channels=in_channels,
            pred_kernel_size=pred_kernel_size,
            stacked_convs=stacked_convs,
            conv_cfg=conv_cfg,
            norm_cfg=norm_cfg,
            reg_decoded_bbox=reg_decoded_bbox,
            loss_centerness=loss_centerness or BINARY_CROSS_ENTROPY,
            init_cfg=init_cfg,
            feat_channels=feat_channels,
            anchor_generator=anchor_generator,
            bbox_coder=bbox_coder,
            loss_cls=loss_cls,
            loss_bbox=loss_bbox,
            train_cfg=train_cfg,
            test_cfg=test_cfg,
        )
        # Stock's forward_single calls every layer, so one that is left out becomes an identity.
        if loss_centerness is None:
            self.loss_centerness = None
            self.atss_centerness = nn.Identity()
        if not with_scale:
            self.scales = nn.ModuleList(nn.Identity() for _ in self.scales)
        self.set_up(in_gt_box, ignore_crowds, positive_for_every_box)
        if type(self.regression) is PointRegression and init_cfg == STOCK_INIT:
            self.init_cfg = dict(STOCK_INIT, override=[CLS_INIT, DISTANCES_INIT])

    def choices_beyond_stock(self) -> list[str]:
        choices = super().choices_beyond_stock()
        if self.loss_centerness is None:
            choices.append("loss_centerness=None")
        if not self.reg_decoded_bbox:  # stock's loss decodes all the same
            choices.append("reg_decoded_bbox=False")
        if isinstance(self.regression, PointRegression):
            choices.append("regression from a point")
        if isinstance(self.assigner, MaxIoUAssigner):
            choices.append("MaxIoUAssigner")
        if isinstance(self.assigner, SpatialScaleSelection):
            choices.append("SpatialScaleAssigner")
        return choices

    def forward(
        self, x: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor], list[Tensor] | None]:
        """Run the layers on the neck's maps.

        Args:
            x: The features (B, in_channels, H, W) of each level.

        Returns:
            For each level the class logits (B, A * C, H, W), the box predictions (B, A * 4, H, W)
            and the centerness logits (B, A, H, W). The last are None without that branch.
        """
        cls_scores, bbox_preds, centernesses = super().forward(x)
        if isinstance(self.regression, PointRegression):
            bbox_preds = [self.regression.distances(raw) for raw in bbox_preds]
            if not self.bbox_preds_in_strides:
                bbox_preds = self.strides_to_pixels(bbox_preds)
        return cls_scores, bbox_preds, None if self.loss_centerness is None else centernesses

    def loss_by_feat(
        self,
        cls_scores: Sequence[Tensor],
        bbox_preds: Sequence[Tensor],
        centernesses: Sequence[Tensor] | None,
        batch_gt_instances: InstanceList,
        batch_img_metas: Sequence[dict],
        batch_gt_instances_ignore: OptInstanceList = None,
    ) -> dict[str, list[Tensor]]:
        """Compute the losses from the outputs of ``forward``.

        Args:
            cls_scores: The logits (B, A * C, H, W) of each level.
            bbox_preds: (B, A * 4, H, W) of each level.
            centernesses: The logits (B, A, H, W) of each level; None without that branch.
            batch_gt_instances: Each image's ``bboxes`` and ``labels``.
            batch_img_metas: Each image's shapes.
            batch_gt_instances_ignore: Each image's ignore regions.

        Returns:
            ``loss_cls``, ``loss_bbox`` and, with its branch, ``loss_centerness``. Each is a list
            with a scalar for each level.
        """
        if self.loss_falls_back():
            return super().loss_by_feat(
                cls_scores,
                bbox_preds,
                centernesses,
                batch_gt_instances,
                batch_img_metas,
                batch_gt_instances_ignore,
            )
        targets = self.assign(
            cls_scores, batch_gt_instances, batch_img_metas, batch_gt_instances_ignore
        )
        centerness_targets = targets.positives.centerness
        # Both normalizers are means over the processes, which one message finds.
        sums = torch.stack([sampler_avg_factor(targets), centerness_targets.sum()])
        avg_factor, bbox_avg_factor = reduce_mean(sums).clamp_min(1)

        pos_weight = self.train_cfg.get("pos_weight", -1)
        loss_cls = cls_loss(
            self.loss_cls, cls_scores, targets, self.num_classes, avg_factor, pos_weight
        )
        pos_bbox_preds, pos_bbox_targets = self.regress_positives(bbox_preds, targets)
        if centernesses is None:
            loss_bbox = positives_loss(self.loss_bbox, pos_bbox_preds, pos_bbox_targets, targets)
            return dict(loss_cls=list(loss_cls), loss_bbox=list(loss_bbox / avg_factor))

        loss_bbox = positives_loss(
            self.loss_bbox, pos_bbox_preds, pos_bbox_targets, targets, weights=centerness_targets
        )
        loss_centerness = centerness_loss(self.loss_centerness, centernesses, targets)
        return dict(
            loss_cls=list(loss_cls),
            loss_bbox=list(loss_bbox / bbox_avg_factor),
            loss_centerness=list(loss_centerness / avg_factor),
        )
