"""A light ATSS head whose class score also says how good its box is."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox_overlaps
from mmdet.utils import (
    ConfigType,
    InstanceList,
    MultiConfig,
    OptConfigType,
    OptInstanceList,
    reduce_mean,
)
from torch import Tensor, nn

from mmdet_ext.functional.dense.maps import flatten_level
from mmdet_ext.functional.dense.targets import Targets
from mmdet_ext.models.dense.atss_head import ATSSHead
from mmdet_ext.models.dense.losses import positives_loss, prior_labels


@MODELS.register_module(force=True)
class QualityATSSHead(ATSSHead):
    """ATSS's assignment and boxes, with one tower, and with the IoU as the class score's target.

    There is no centerness branch, so a sure detection scores near its IoU. The score is trained
    by the quality focal loss (Li et al., 2020). Every box gets a positive, and ignore regions are
    not taught as background.

    Args:
        num_classes: The number of classes.
        in_channels: Of the neck's maps.
        anchor_generator: As in ``ATSSHead``.
        feat_channels: The width of the tower, which classes and boxes share.
        stacked_convs: The tower's 3x3 convolutions.
        norm_cfg: Their norm.
        bbox_coder: As in ``ATSSHead``.
        loss_cls: Takes logits, and a pair of labels and IoUs, as ``QualityFocalLoss`` does.
        loss_bbox: Compares boxes. Each positive is weighted by its centerness.
        softmax_weight: The weight of a cross-entropy among the classes at each positive. With
            it, similar classes are told apart in fewer steps.
        train_cfg: Names the assigner.
        test_cfg: As in ``ATSSHead``.
        init_cfg: How the weights start.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        anchor_generator: ConfigType,
        feat_channels: int = 64,
        stacked_convs: int = 2,
        norm_cfg: OptConfigType = dict(type="GN", num_groups=8),
        bbox_coder: ConfigType = dict(type="DeltaXYWHBBoxCoder", target_stds=[0.1, 0.1, 0.2, 0.2]),
        loss_cls: ConfigType = dict(type="QualityFocalLoss"),
        loss_bbox: ConfigType = dict(type="GIoULoss", loss_weight=2.0),
        softmax_weight: float = 0.5,
        train_cfg: OptConfigType = None,
        test_cfg: OptConfigType = None,
        init_cfg: MultiConfig = dict(
            type="Normal",
            layer="Conv2d",
            std=0.02,
            override=dict(type="Normal", name="atss_cls", std=0.01, bias_prob=0.01),
        ),
    ) -> None:
        super().__init__(
            num_classes=num_classes,
            in_channels=in_channels,
            anchor_generator=anchor_generator,
            feat_channels=feat_channels,
            stacked_convs=stacked_convs,
            norm_cfg=norm_cfg,
            bbox_coder=bbox_coder,
            loss_cls=dict(loss_cls, use_sigmoid=True),
            loss_bbox=loss_bbox,
            loss_centerness=None,
            ignore_crowds=True,
            positive_for_every_box=True,
            train_cfg=train_cfg,
            test_cfg=test_cfg,
            init_cfg=init_cfg,
        )
        self.softmax_weight = softmax_weight

    def _init_layers(self) -> None:
        self.tower = nn.Sequential()
        channels = self.in_channels
        for _ in range(self.stacked_convs):
            conv = ConvModule(channels, self.feat_channels, 3, padding=1, norm_cfg=self.norm_cfg)
            self.tower.append(conv)
            channels = self.feat_channels
        self.atss_cls = nn.Conv2d(channels, self.num_base_priors * self.cls_out_channels, 1)
        self.atss_reg = nn.Conv2d(channels, self.num_base_priors * 4, 1)
        self.scales = nn.ModuleList(nn.Identity() for _ in self.prior_generator.strides)

    def forward_single(self, x: Tensor, scale: nn.Module) -> tuple[Tensor, Tensor, None]:
        """The class logits and box predictions of one level. It has no centerness or scale."""
        feat = self.tower(x)
        with torch.autocast(feat.device.type, enabled=False):  # bfloat16 would round the boxes
            feat = feat.to(self.atss_reg.weight.dtype)
            return self.atss_cls(feat), self.atss_reg(feat), None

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
            centernesses: None.
            batch_gt_instances: Each image's ``bboxes`` and ``labels``.
            batch_img_metas: Each image's shapes.
            batch_gt_instances_ignore: Each image's ignore regions.

        Returns:
            ``loss_cls``, ``loss_bbox`` and ``loss_softmax``, each a list of scalars to be summed.
        """
        targets = self.assign(
            cls_scores, batch_gt_instances, batch_img_metas, batch_gt_instances_ignore
        )
        pos = targets.positives
        pred_bboxes, gt_bboxes = self.regress_positives(bbox_preds, targets)
        ious = bbox_overlaps(pred_bboxes.detach(), gt_bboxes, is_aligned=True)
        sums = torch.stack([ious.sum(), pos.centerness.sum()])
        cls_avg_factor, pos_avg_factor = reduce_mean(sums).clamp_min(1)

        levels = [flatten_level(cls_score, self.cls_out_channels) for cls_score in cls_scores]
        logits = torch.cat(levels, 1).float()  # (B, P, C)
        loss_cls = self._quality_loss(logits, targets, ious, cls_avg_factor)
        loss_bbox = positives_loss(self.loss_bbox, pred_bboxes, gt_bboxes, targets, pos.centerness)
        pos_logits = logits[pos.img_inds, pos.prior_inds]
        cross_entropies = F.cross_entropy(pos_logits, pos.labels, reduction="none")
        loss_softmax = self.softmax_weight * (cross_entropies * pos.centerness).sum()
        return dict(
            loss_cls=[loss_cls],
            loss_bbox=list(loss_bbox / pos_avg_factor),
            loss_softmax=[loss_softmax / pos_avg_factor],
        )

    def _quality_loss(
        self, logits: Tensor, targets: Targets, ious: Tensor, avg_factor: Tensor
    ) -> Tensor:
        pos_inds = (targets.positives.img_inds, targets.positives.prior_inds)
        labels = prior_labels(targets, self.num_classes)
        qualities = logits.new_zeros(labels.shape)
        qualities[pos_inds] = ious
        return self.loss_cls(
            logits.flatten(0, 1),
            (labels.flatten(), qualities.flatten()),
            weight=targets.is_sampled.flatten().float(),
            avg_factor=avg_factor,
        )
