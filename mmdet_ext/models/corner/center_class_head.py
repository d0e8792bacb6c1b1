"""A light CentripetalNet head, whose corners find the boxes and whose boxes find their class."""

from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmdet_ext.functional.batch import BatchGT
from mmdet_ext.functional.corner.classes import best_classes, central_cell_inds
from mmdet_ext.functional.corner.keypoints import TL
from mmdet_ext.functional.detections import Detections
from mmdet_ext.functional.devices import move_together
from mmdet_ext.models.corner.head import CentripetalHead, Config
from mmdet_ext.models.corner.outputs import LevelOutputs, SparseOutputs
from mmdet_ext.models.corner.settings import DecodeConfig
from mmdet_ext.models.geometry import ImageGeometry
from mmdet_ext.ops.cells import gather_cells


@MODELS.register_module(force=True)
class CenterClassCentripetalHead(CentripetalHead):
    """``CentripetalHead`` with one heatmap for all classes, and a classifier of each box's middle.

    A corner lies beside its object, so a narrow head on a small backbone learns slowly to tell the
    class there. This design is ours, not the paper's. A box scores its corners' score times the
    class's probability, and can appear once for each likely class. The head reads one map, and
    has no ``loss_by_feat`` or ``predict_by_feat``, since ``forward``'s maps hold no classes.

    Args:
        num_classes: C.
        in_channels: Of the neck's map.
        feat_channels: The width inside each branch, and of the classifier.
        pool_channels: The width of the maps that are pooled.
        norm_cfg: The norm of the pooling blocks and of the classifier.
        ignore_crowds: Whether background in an ignore region is left out of the loss.
        cls_weight: The weight of the classifier's cross-entropy.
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
        self.cls_conv = ConvModule(in_channels, feat_channels, 3, padding=1, norm_cfg=norm_cfg)
        self.fc_cls = nn.Linear(feat_channels, num_classes)

    def _loss_by_gt(
        self,
        levels: Iterable[LevelOutputs],
        gt: BatchGT,
        ignore_bboxes: Sequence[Tensor],
        input_shape: Sequence[int],
    ) -> dict[str, list[Tensor]]:
        (outputs,) = levels
        cls_feat = self._cls_feat(outputs)
        one_class_gt = gt._replace(labels=torch.zeros_like(gt.labels))
        losses = super()._loss_by_gt([outputs], one_class_gt, ignore_bboxes, input_shape)
        return losses | dict(cls_loss=[self._cls_loss(cls_feat, gt, input_shape)])

    def _cls_loss(self, cls_feat: Tensor, gt: BatchGT, input_shape: Sequence[int]) -> Tensor:
        """The mean cross-entropy over the central cells of the true boxes, each cell on its own."""
        geometry = ImageGeometry.from_meta(
            dict(batch_input_shape=input_shape), cls_feat, gt.bboxes.device
        )
        bboxes = geometry.bboxes_to_cells(gt.bboxes)
        cell_inds = central_cell_inds(bboxes, gt.img_inds, cls_feat.shape)
        labels = gt.labels[:, None].expand_as(cell_inds)
        cell_inds, labels = move_together([cell_inds.flatten(), labels.flatten()], cls_feat.device)
        logits = self.fc_cls(gather_cells(cls_feat, cell_inds)).float()
        total = F.cross_entropy(logits, labels, reduction="sum")
        return self.cls_weight * total / max(len(labels), 1)

    def classify_pairs(
        self,
        outputs: LevelOutputs,
        batch_pairs: Sequence[Detections],
        geometries: Sequence[ImageGeometry],
    ) -> list[Detections]:
        """Give each box the likely classes of its central cells' mean."""
        cfg = DecodeConfig.from_test_cfg(self.test_cfg)
        cls_feat = self._cls_feat(outputs)
        batch_dets = []
        for img_ind, (pairs, geometry) in enumerate(zip(batch_pairs, geometries, strict=True)):
            bboxes = geometry.bboxes_to_cells(pairs.bboxes)
            img_inds = torch.full_like(pairs.labels, img_ind)
            cell_inds = central_cell_inds(bboxes, img_inds, cls_feat.shape).to(cls_feat.device)
            cell_feats = gather_cells(cls_feat, cell_inds.flatten())
            box_feats = cell_feats.view(*cell_inds.shape, self.feat_channels).mean(1)
            probs = self.fc_cls(box_feats).float().softmax(1).to(pairs.scores.device)
            batch_dets.append(best_classes(pairs, probs, cfg.min_score, cfg.max_pairs))
        return batch_dets

    def _cls_feat(self, outputs: LevelOutputs) -> Tensor:
        corners = outputs[TL]
        if not isinstance(corners, SparseOutputs):
            raise ValueError(
                f"{type(self).__name__} reads classes from the neck's map, which loss_by_feat and "
                "predict_by_feat do not get. Call loss and predict, or use CentripetalHead."
            )
        return self.cls_conv(corners.feat)
