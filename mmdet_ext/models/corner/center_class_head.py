"""A light CentripetalNet head, whose corners find the boxes and whose boxes find their class."""

from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmdet.registry import MODELS
from mmengine.model import bias_init_with_prob
from torch import Tensor, nn

from mmdet_ext.functional.batch import BatchGT
from mmdet_ext.functional.corner.centers import (
    MIDDLE_POINT,
    best_classes,
    center_heatmap,
    central_cell_inds,
)
from mmdet_ext.functional.corner.keypoints import TL
from mmdet_ext.functional.corner.targets import heatmap_label_weights
from mmdet_ext.functional.detections import Detections
from mmdet_ext.functional.devices import HOST, move_together
from mmdet_ext.models.corner.head import CentripetalHead, Config
from mmdet_ext.models.corner.outputs import LevelOutputs, SparseOutputs
from mmdet_ext.models.corner.settings import DecodeConfig
from mmdet_ext.models.geometry import ImageGeometry
from mmdet_ext.ops.cells import flatten_cells, gather_cells

CENTER_PRIOR = 0.05
CORNER_SHARE = 0.6  # of a box's score; the rest is its center's
MAX_BACKGROUND = 0.01  # a Gaussian's value at the edge of its box


@MODELS.register_module(force=True)
class CenterClassCentripetalHead(CentripetalHead):
    """``CentripetalHead`` with one heatmap for all classes, and a classifier of each box's middle.

    A corner lies beside its object, so a narrow head on a small backbone learns slowly to tell the
    class there. This design is ours, not the paper's. The middle of a box also gives a center
    score, which is high only at an object's center. A detection scores a weighted geometric mean
    of that and its corners' score, times its class's probability, so a box can appear once for
    each likely class. The head reads one map, and has no ``loss_by_feat`` or ``predict_by_feat``,
    since ``forward``'s maps hold no classes.

    Args:
        num_classes: The number of classes.
        in_channels: Of the neck's map.
        feat_channels: The width inside each branch, and of the classifier.
        pool_channels: The width of the maps that are pooled.
        norm_cfg: The norm of the pooling blocks and of the classifier.
        ignore_crowds: Whether background in an ignore region is left out of the loss.
        cls_weight: The weight of the classifier's cross-entropy.
        center_weight: The weight of the center score's loss.
        train_cfg: Unused.
        test_cfg: See ``DecodeConfig``.
        init_cfg: As in ``CentripetalHead``.
    """

    has_class_heatmaps = False

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        feat_channels: int = 64,
        pool_channels: int = 32,
        norm_cfg: Config = dict(type="BN"),
        ignore_crowds: bool = True,
        cls_weight: float = 1.0,
        center_weight: float = 4.0,
        train_cfg: Config | None = None,
        test_cfg: Config | None = None,
        init_cfg: Config | None = None,
    ) -> None:
        super().__init__(
            num_classes=num_classes,
            in_channels=in_channels,
            num_feat_levels=1,
            corner_emb_channels=0,
            train_cfg=train_cfg,
            test_cfg=test_cfg,
            init_cfg=init_cfg,
            feat_channels=feat_channels,
            pool_channels=pool_channels,
            norm_cfg=norm_cfg,
            ignore_crowds=ignore_crowds,
        )
        self.cls_weight = cls_weight
        self.center_weight = center_weight
        self.center_conv = ConvModule(in_channels, feat_channels, 3, padding=1, norm_cfg=norm_cfg)
        self.fc_cls = nn.Linear(feat_channels, num_classes)
        self.fc_center = nn.Linear(feat_channels, 1)
        nn.init.constant_(self.fc_center.bias, bias_init_with_prob(CENTER_PRIOR))

    def _loss_by_gt(
        self,
        levels: Iterable[LevelOutputs],
        gt: BatchGT,
        ignore_bboxes: Sequence[Tensor],
        input_shape: Sequence[int],
    ) -> dict[str, list[Tensor]]:
        (outputs,) = levels
        center_feat = self._center_feat(outputs)
        one_class_gt = gt._replace(labels=torch.zeros_like(gt.labels))
        losses = super()._loss_by_gt([outputs], one_class_gt, ignore_bboxes, input_shape)

        geometry = ImageGeometry.from_meta(dict(batch_input_shape=input_shape), center_feat, HOST)
        gt_in_cells = gt._replace(bboxes=geometry.bboxes_to_cells(gt.bboxes))
        cls_loss = self._cls_loss(center_feat, gt_in_cells)
        center_loss = self._center_loss(center_feat, gt_in_cells, ignore_bboxes, input_shape)
        return losses | dict(cls_loss=[cls_loss], center_loss=[center_loss])

    def _cls_loss(self, center_feat: Tensor, gt: BatchGT) -> Tensor:
        """The mean cross-entropy over the central cells of the true boxes, each cell on its own."""
        cell_inds = central_cell_inds(gt.bboxes, gt.img_inds, center_feat.shape)
        labels = gt.labels[:, None].expand_as(cell_inds)
        cell_inds, labels = move_together(
            [cell_inds.flatten(), labels.flatten()], center_feat.device
        )
        logits = self.fc_cls(gather_cells(center_feat, cell_inds)).float()
        total = F.cross_entropy(logits, labels, reduction="sum")
        return self.cls_weight * total / max(len(labels), 1)

    def _center_loss(
        self,
        center_feat: Tensor,
        gt: BatchGT,
        ignore_bboxes: Sequence[Tensor],
        input_shape: Sequence[int],
    ) -> Tensor:
        """The quality focal loss (Li et al., 2020) of every cell's center score."""
        heatmap = center_heatmap(gt, center_feat.shape, center_feat.device)
        logits = self.fc_center(flatten_cells(center_feat)).float().view_as(heatmap)
        weights = (logits.sigmoid() - heatmap).square()
        if ignore_bboxes:
            is_object = heatmap > MAX_BACKGROUND
            weights = weights * heatmap_label_weights(is_object.float(), ignore_bboxes, input_shape)
        losses = F.binary_cross_entropy_with_logits(logits, heatmap, reduction="none")
        return self.center_weight * (weights * losses).sum() / heatmap.sum().clamp_min(1)

    def min_pair_score(self, cfg: DecodeConfig) -> float:
        """With a perfect center, this would still reach ``cfg.min_score``."""
        return cfg.min_score ** (1 / CORNER_SHARE)

    def classify_pairs(
        self,
        outputs: LevelOutputs,
        batch_pairs: Sequence[Detections],
        geometries: Sequence[ImageGeometry],
    ) -> list[Detections]:
        """Rescore each box by its middle cell, and give it the classes of its central cells."""
        cfg = DecodeConfig.from_test_cfg(self.test_cfg)
        center_feat = self._center_feat(outputs)
        batch_dets = []
        for img_ind, (pairs, geometry) in enumerate(zip(batch_pairs, geometries, strict=True)):
            bboxes = geometry.bboxes_to_cells(pairs.bboxes)
            img_inds = torch.full_like(pairs.labels, img_ind)
            cell_inds = central_cell_inds(bboxes, img_inds, center_feat.shape)
            cell_feats = gather_cells(center_feat, cell_inds.flatten().to(center_feat.device))
            cell_feats = cell_feats.view(*cell_inds.shape, self.feat_channels)  # (M, 9, D)
            probs = self.fc_cls(cell_feats.mean(1)).float().softmax(1)
            center_scores = self.fc_center(cell_feats[:, MIDDLE_POINT]).float().sigmoid()[:, 0]
            probs, center_scores = move_together([probs, center_scores], pairs.scores.device)

            scores = pairs.scores**CORNER_SHARE * center_scores ** (1 - CORNER_SHARE)
            rescored = pairs._replace(scores=scores)
            batch_dets.append(best_classes(rescored, probs, cfg.min_score, cfg.max_pairs))
        return batch_dets

    def _center_feat(self, outputs: LevelOutputs) -> Tensor:
        corners = outputs[TL]
        if not isinstance(corners, SparseOutputs):
            raise ValueError(
                f"{type(self).__name__} reads classes from the neck's map, which loss_by_feat and "
                "predict_by_feat do not get. Call loss and predict, or use CentripetalHead."
            )
        return self.center_conv(corners.feat)
