"""RetinaNet's head: stock's layers and arguments, with our loss and prediction."""

from collections.abc import Sequence
from typing import Any

from mmdet.models import dense_heads as stock
from mmdet.models.task_modules import DistancePointBBoxCoder
from mmdet.models.utils import unpack_gt_instances
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.utils import ConfigType, InstanceList, MultiConfig, OptConfigType, OptInstanceList
from torch import Tensor

from mmdet_ext.functional.dense.selection import SpatialScaleSelection
from mmdet_ext.models.dense.box_tower import LazyBoxTower
from mmdet_ext.models.dense.core import DenseCore
from mmdet_ext.models.dense.losses import cls_loss, positives_loss, sampler_avg_factor
from mmdet_ext.models.overrides import is_plain_layer, overridden_method
from mmdet_ext.registry import replaces_stock

SEE_THE_OUTPUTS = ("forward", "forward_single", "loss_by_feat", "predict_by_feat")


@replaces_stock(MODELS)
class RetinaHead(DenseCore, stock.RetinaHead):
    """mmdet's ``RetinaHead``, which here also takes ``ATSSAssigner`` and ``SpatialScaleAssigner``.

    The arguments up to ``test_cfg`` are stock's, with its defaults.

    Args:
        num_classes: The number of classes.
        in_channels: Of the neck's maps.
        stacked_convs: The 3x3 convolutions in each of the two towers.
        conv_cfg: The type of the towers' convolutions; by default ``Conv2d``.
        norm_cfg: The towers' norm.
        anchor_generator: The anchors of each level.
        init_cfg: How the weights start.
        feat_channels: The width of the towers.
        reg_decoded_bbox: Give ``loss_bbox`` boxes, as an IoU loss needs, and not deltas.
        bbox_coder: Turns a box into deltas from its anchor, and back.
        loss_cls: The loss of the class scores.
        loss_bbox: The loss of the positives' boxes.
        train_cfg: Its keys are ``assigner``, ``sampler``, ``allowed_border`` (-1) and
            ``pos_weight`` (-1).
        test_cfg: Its keys are ``nms``, ``max_per_img``, ``score_thr`` (0), ``nms_pre`` (-1),
            ``min_bbox_size`` (-1) and, beyond stock's, ``box_voting`` (False): with it, a box that
            NMS keeps moves to the weighted mean of those that overlap it.
        in_gt_box: Ignore positives whose center is outside their box.
        ignore_crowds: Ignore negatives whose center is in an ignore region.
        positive_for_every_box: Give every box a positive, however small or thin it is.
    """

    stock_head = stock.RetinaHead
    stock_loss_steps = ("get_anchors", "get_targets", "_get_targets_single", "loss_by_feat_single")

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        stacked_convs: int = 4,
        conv_cfg: OptConfigType = None,
        norm_cfg: OptConfigType = None,
        anchor_generator: ConfigType = dict(
            type="AnchorGenerator",
            octave_base_scale=4,
            scales_per_octave=3,
            ratios=[0.5, 1.0, 2.0],
            strides=[8, 16, 32, 64, 128],
        ),
        init_cfg: MultiConfig = dict(
            type="Normal",
            layer="Conv2d",
            std=0.01,
            override=dict(type="Normal", name="retina_cls", std=0.01, bias_prob=0.01),
        ),
        *,
        feat_channels: int = 256,
        reg_decoded_bbox: bool = False,
        bbox_coder: ConfigType = dict(type="DeltaXYWHBBoxCoder"),
        loss_cls: ConfigType = dict(type="CrossEntropyLoss", use_sigmoid=True),
        loss_bbox: ConfigType = dict(type="SmoothL1Loss", beta=1 / 9),
        train_cfg: OptConfigType = None,
        test_cfg: OptConfigType = None,
        in_gt_box: bool = False,
        ignore_crowds: bool = False,
        positive_for_every_box: bool = False,
    ) -> None:
        super().__init__(
            num_classes=num_classes,
            in_channels=in_channels,
            stacked_convs=stacked_convs,
            conv_cfg=conv_cfg,
            norm_cfg=norm_cfg,
            anchor_generator=anchor_generator,
            init_cfg=init_cfg,
            feat_channels=feat_channels,
            reg_decoded_bbox=reg_decoded_bbox,
            bbox_coder=bbox_coder,
            loss_cls=loss_cls,
            loss_bbox=loss_bbox,
            train_cfg=train_cfg,
            test_cfg=test_cfg,
        )
        self.set_up(in_gt_box, ignore_crowds, positive_for_every_box)
        if isinstance(self.bbox_coder, DistancePointBBoxCoder):
            raise ValueError(
                "RetinaHead: regression from a point needs the distances of ATSSHead or FCOSHead."
            )

    def choices_beyond_stock(self) -> list[str]:
        choices = super().choices_beyond_stock()
        if isinstance(self.assigner, SpatialScaleSelection):
            choices.append("SpatialScaleAssigner")
        return choices

    def loss(self, x: Sequence[Tensor], batch_data_samples: SampleList) -> dict[str, list[Tensor]]:
        """``forward``, then ``loss_by_feat``. On a CPU the box tower runs only round the positives.

        Args:
            x: The features (B, in_channels, H, W) of each level.
            batch_data_samples: Each image's ground truth and shapes.

        Returns:
            As ``loss_by_feat``.
        """
        if not self._can_be_lazy(x) or self.uncovered():
            return super().loss(x, batch_data_samples)
        cls_scores, bbox_preds = self._forward_lazily(x)
        gt_instances, gt_instances_ignore, img_metas = unpack_gt_instances(batch_data_samples)
        return self.loss_by_feat(
            cls_scores, bbox_preds, gt_instances, img_metas, gt_instances_ignore
        )

    def predict(
        self, x: Sequence[Tensor], batch_data_samples: SampleList, rescale: bool = False
    ) -> InstanceList:
        """``forward``, then ``predict_by_feat``. On a CPU the box tower runs only round candidates.

        Args:
            x: The features (B, in_channels, H, W) of each level.
            batch_data_samples: Each image's shapes.
            rescale: Give boxes in the original image, and not in the input.

        Returns:
            As ``predict_by_feat``.
        """
        if not self._can_be_lazy(x) or self.uncovered_in_prediction():
            return super().predict(x, batch_data_samples, rescale)
        cls_scores, bbox_preds = self._forward_lazily(x)
        img_metas = [sample.metainfo for sample in batch_data_samples]
        return self.predict_by_feat(
            cls_scores, bbox_preds, batch_img_metas=img_metas, rescale=rescale
        )

    def _can_be_lazy(self, x: Sequence[Tensor]) -> bool:
        """Whether the box tower is plain, and no subclass, hook or patch would miss its maps."""
        return (
            LazyBoxTower.covers(self.reg_convs, self.retina_reg, x)
            and type(self) is RetinaHead
            and is_plain_layer(self)
            and not overridden_method(self, RetinaHead, SEE_THE_OUTPUTS)
        )

    def _forward_lazily(self, x: Sequence[Tensor]) -> tuple[list[Tensor], Any]:
        """As ``forward``, but with a ``LazyBoxTower`` in place of the box maps."""
        cls_scores = []
        for cls_feat in x:
            for cls_conv in self.cls_convs:
                cls_feat = cls_conv(cls_feat)
            cls_scores.append(self.retina_cls(cls_feat))
        return cls_scores, LazyBoxTower(self.reg_convs, self.retina_reg, x, self.num_base_priors)

    def loss_by_feat(
        self,
        cls_scores: Sequence[Tensor],
        bbox_preds: Sequence[Tensor],
        batch_gt_instances: InstanceList,
        batch_img_metas: Sequence[dict],
        batch_gt_instances_ignore: OptInstanceList = None,
    ) -> dict[str, list[Tensor]]:
        """Compute the losses from the outputs of ``forward``.

        Args:
            cls_scores: The logits (B, A * C, H, W) of each level.
            bbox_preds: The deltas (B, A * 4, H, W) of each level.
            batch_gt_instances: Each image's ``bboxes`` and ``labels``.
            batch_img_metas: Each image's shapes.
            batch_gt_instances_ignore: Each image's ignore regions.

        Returns:
            ``loss_cls`` and ``loss_bbox``, each a list with a scalar for each level.
        """
        if self.loss_falls_back():
            return super().loss_by_feat(
                cls_scores,
                bbox_preds,
                batch_gt_instances,
                batch_img_metas,
                batch_gt_instances_ignore,
            )
        targets = self.assign(
            cls_scores, batch_gt_instances, batch_img_metas, batch_gt_instances_ignore
        )
        avg_factor = sampler_avg_factor(targets)  # as in stock, each process keeps its own
        pos_weight = self.train_cfg.get("pos_weight", -1)
        loss_cls = cls_loss(
            self.loss_cls, cls_scores, targets, self.num_classes, avg_factor, pos_weight
        )
        pos_bbox_preds, pos_bbox_targets = self.regress_positives(bbox_preds, targets)
        loss_bbox = positives_loss(self.loss_bbox, pos_bbox_preds, pos_bbox_targets, targets)
        return dict(loss_cls=list(loss_cls), loss_bbox=list(loss_bbox / avg_factor))
