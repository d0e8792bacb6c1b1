"""FCOS's head: stock's layers and arguments, with our loss and prediction."""

import logging
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models import dense_heads as stock
from mmdet.models.task_modules import MaxIoUAssigner
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.utils import (
    ConfigType,
    InstanceList,
    MultiConfig,
    OptConfigType,
    OptInstanceList,
    reduce_mean,
)
from mmengine.logging import print_log
from torch import Tensor, nn

from mmdet_ext.functional.dense.pyramid import Pyramid
from mmdet_ext.functional.dense.regression import SignedPointRegression
from mmdet_ext.functional.dense.selection import FCOS_RANGES, SpatialScaleSelection
from mmdet_ext.models.dense.core import DenseCore
from mmdet_ext.models.dense.losses import centerness_loss, cls_loss, positives_loss
from mmdet_ext.registry import replaces_stock

MIN_CENTERNESS_SUM = 1e-6  # as in stock


@replaces_stock(MODELS)
class FCOSHead(DenseCore, stock.FCOSHead):
    """mmdet's ``FCOSHead``, which here also follows an assigner.

    The arguments up to ``test_cfg`` are stock's, with its defaults.

    Args:
        num_classes: The number of classes.
        in_channels: Of the neck's maps.
        regress_ranges: For each level, the least and the largest distance from a positive to the
            furthest side of its box, in pixels.
        center_sampling: Take positives only near the center of their box.
        center_sample_radius: How near that is, in strides.
        norm_on_bbox: Predict the distances in strides through a ReLU, and not in pixels through
            an exponential.
        centerness_on_reg: Predict the centerness from the box tower, and not the class tower.
        loss_cls: The loss of the class scores.
        loss_bbox: The loss of the positives' boxes.
        loss_centerness: The loss of the positives' centerness.
        norm_cfg: The towers' norm.
        cls_predictor_cfg: If set, the config of a ``NormedConv2d`` that predicts the class scores.
        init_cfg: How the weights start.
        feat_channels: The width of the two towers.
        stacked_convs: The 3x3 convolutions in each tower.
        strides: The stride of each level.
        dcn_on_last_conv: Make each tower's last convolution a ``DCNv2``.
        conv_bias: Whether the towers' convolutions have a bias; ``"auto"`` gives one if there is
            no norm.
        bbox_coder: Turns a point's four distances into a box.
        conv_cfg: The type of the towers' convolutions; by default ``Conv2d``.
        train_cfg: Its ``assigner``, if it has one, takes the place of FCOS's own rule.
        test_cfg: Its keys are ``nms``, ``max_per_img``, ``score_thr`` (0), ``nms_pre`` (-1),
            ``min_bbox_size`` (-1) and, beyond stock's, ``box_voting`` (False): with it, a box that
            NMS keeps moves to the weighted mean of those that overlap it.
        in_gt_box: Ignore positives whose center is outside their box.
        ignore_crowds: Ignore negatives whose center is in an ignore region.
        positive_for_every_box: Give every box a positive, however small or thin it is. Its
            centerness target is at least 0.5. The distances are then signed, whatever
            ``norm_on_bbox`` says, so that a checkpoint needs the setting that it was trained with.
    """

    stock_head = stock.FCOSHead
    stock_loss_steps = ("get_targets", "_get_targets_single", "centerness_target")
    reg_decoded_bbox = True

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        regress_ranges: Sequence[tuple[float, float]] = FCOS_RANGES,
        center_sampling: bool = False,
        center_sample_radius: float = 1.5,
        norm_on_bbox: bool = False,
        centerness_on_reg: bool = False,
        loss_cls: ConfigType = dict(type="FocalLoss", use_sigmoid=True),
        loss_bbox: ConfigType = dict(type="IoULoss"),
        loss_centerness: ConfigType = dict(type="CrossEntropyLoss", use_sigmoid=True),
        norm_cfg: OptConfigType = dict(type="GN", num_groups=32, requires_grad=True),
        cls_predictor_cfg: OptConfigType = None,
        init_cfg: MultiConfig = dict(
            type="Normal",
            layer="Conv2d",
            std=0.01,
            override=dict(type="Normal", name="conv_cls", std=0.01, bias_prob=0.01),
        ),
        *,
        feat_channels: int = 256,
        stacked_convs: int = 4,
        strides: Sequence[int] | Sequence[tuple[int, int]] = (4, 8, 16, 32, 64),
        dcn_on_last_conv: bool = False,
        conv_bias: bool | str = "auto",
        bbox_coder: ConfigType = dict(type="DistancePointBBoxCoder"),
        conv_cfg: OptConfigType = None,
        train_cfg: OptConfigType = None,
        test_cfg: OptConfigType = None,
        in_gt_box: bool = False,
        ignore_crowds: bool = False,
        positive_for_every_box: bool = False,
    ) -> None:
        super().__init__(
            num_classes=num_classes,
            in_channels=in_channels,
            regress_ranges=regress_ranges,
            center_sampling=center_sampling,
            center_sample_radius=center_sample_radius,
            norm_on_bbox=norm_on_bbox,
            centerness_on_reg=centerness_on_reg,
            loss_cls=loss_cls,
            loss_bbox=loss_bbox,
            loss_centerness=loss_centerness,
            norm_cfg=norm_cfg,
            cls_predictor_cfg=cls_predictor_cfg,
            init_cfg=init_cfg,
            feat_channels=feat_channels,
            stacked_convs=stacked_convs,
            strides=strides,
            dcn_on_last_conv=dcn_on_last_conv,
            conv_bias=conv_bias,
            bbox_coder=bbox_coder,
            conv_cfg=conv_cfg,
            train_cfg=train_cfg,
            test_cfg=test_cfg,
        )
        radius = center_sample_radius if center_sampling else None
        self.own_rule = SpatialScaleSelection(regress_ranges, radius)
        self.assigner = _configured_assigner(train_cfg, in_gt_box) or self.own_rule
        self.set_up(in_gt_box, ignore_crowds, positive_for_every_box)

    def choices_beyond_stock(self) -> list[str]:
        choices = super().choices_beyond_stock()
        if self.assigner is not self.own_rule:
            choices.append("train_cfg.assigner")
        return choices

    @property
    def bbox_preds_in_strides(self) -> bool:
        return self.training and (self.norm_on_bbox or self.signed_distances)

    def valid_priors(self, pyramid: Pyramid, batch_img_metas: Sequence[dict]) -> None:
        """As in stock, points in the batch's padding are trained too."""

    def forward_single(
        self, x: Tensor, scale: nn.Module, stride: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One level's class logits, distances and centerness logits, each (B, ., H, W)."""
        if not isinstance(self.regression, SignedPointRegression):
            return super().forward_single(x, scale, stride)
        cls_score, raw, cls_feat, reg_feat = stock.AnchorFreeHead.forward_single(self, x)
        centerness = self.conv_centerness(reg_feat if self.centerness_on_reg else cls_feat)
        distances = self.regression.distances(scale(raw))
        return cls_score, distances if self.training else distances * stride, centerness

    def loss_by_feat(
        self,
        cls_scores: Sequence[Tensor],
        bbox_preds: Sequence[Tensor],
        centernesses: Sequence[Tensor],
        batch_gt_instances: InstanceList,
        batch_img_metas: Sequence[dict],
        batch_gt_instances_ignore: OptInstanceList = None,
    ) -> dict[str, Tensor]:
        """Compute the losses from the outputs of ``forward``.

        Args:
            cls_scores: The logits (B, C, H, W) of each level.
            bbox_preds: The distances (B, 4, H, W) of each level.
            centernesses: The logits (B, 1, H, W) of each level.
            batch_gt_instances: Each image's ``bboxes`` and ``labels``.
            batch_img_metas: Each image's shapes.
            batch_gt_instances_ignore: Each image's ignore regions.

        Returns:
            ``loss_cls``, ``loss_bbox`` and ``loss_centerness``, each a scalar.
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
        num_pos = centerness_targets.new_full((), len(centerness_targets))
        num_pos, centerness_sum = reduce_mean(torch.stack([num_pos, centerness_targets.sum()]))
        avg_factor = num_pos.clamp_min(1)

        loss_cls = cls_loss(self.loss_cls, cls_scores, targets, self.num_classes, avg_factor)
        pos_bbox_preds, pos_bbox_targets = self.regress_positives(bbox_preds, targets)
        loss_bbox = positives_loss(
            self.loss_bbox, pos_bbox_preds, pos_bbox_targets, targets, weights=centerness_targets
        )
        loss_centerness = centerness_loss(self.loss_centerness, centernesses, targets)
        return dict(
            loss_cls=loss_cls.sum(),
            loss_bbox=loss_bbox.sum() / centerness_sum.clamp_min(MIN_CENTERNESS_SUM),
            loss_centerness=loss_centerness.sum() / avg_factor,
        )


def _configured_assigner(train_cfg: OptConfigType, in_gt_box: bool) -> Any:
    """The assigner of ``train_cfg``; None if there is none that FCOS can use."""
    if not train_cfg or not train_cfg.get("assigner"):
        return None
    assigner = TASK_UTILS.build(train_cfg["assigner"])
    if type(assigner) is MaxIoUAssigner and not in_gt_box:
        # Some of mmdet's FCOS configs carry one by inheritance, and train without it.
        message = "FCOSHead keeps its own rule: it can use MaxIoUAssigner only with in_gt_box."
        print_log(message, "current", logging.WARNING)
        return None
    return assigner
