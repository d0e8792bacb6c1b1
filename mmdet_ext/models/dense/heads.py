"""The three heads: stock's layers and arguments, with the core's loss and prediction."""

import logging
from collections.abc import Sequence
from typing import Any

from mmdet.models import dense_heads as stock
from mmdet.models.task_modules import DistancePointBBoxCoder, MaxIoUAssigner
from mmdet.registry import MODELS, TASK_UTILS
from mmengine.logging import print_log
from torch import Tensor, nn

from mmdet_ext.functional.dense.regression import point_distances
from mmdet_ext.functional.dense.selection import SpatialScaleSelection
from mmdet_ext.models.dense.checks import refuse_nonsense
from mmdet_ext.models.dense.core import Conventions, DenseCore, Levels
from mmdet_ext.registry import replaces_stock

CENTERNESS = dict(type="CrossEntropyLoss", use_sigmoid=True)


@replaces_stock(MODELS)
class RetinaHead(DenseCore, stock.RetinaHead):
    """mmdet's head, with the arguments of ``DenseCore`` besides."""

    conventions = Conventions(
        one_per_image=True, across_processes=False, least_box_weight=1, skips_padding=True
    )
    outputs = 2

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        refuse_nonsense(self)


@replaces_stock(MODELS)
class FCOSHead(DenseCore, stock.FCOSHead):
    """mmdet's head, with the arguments of ``DenseCore`` besides. It uses ``train_cfg.assigner``."""

    conventions = Conventions(
        one_per_image=False, across_processes=True, least_box_weight=1e-6, skips_padding=False
    )
    reg_decoded_bbox = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        named = (self.train_cfg or {}).get("assigner")
        self.named_assigner = TASK_UTILS.build(named) if named else None
        if type(self.named_assigner) is MaxIoUAssigner and not self.in_gt_box:
            # Some of mmdet's FCOS configs carry one by inheritance, and train without it.
            message = "FCOSHead keeps its own rule: it can use MaxIoUAssigner only with in_gt_box."
            print_log(message, "current", logging.WARNING)
            self.named_assigner = None
        radius = self.center_sample_radius if self.center_sampling else None
        self.assigner = self.named_assigner or SpatialScaleSelection(self.regress_ranges, radius)
        refuse_nonsense(self)

    def beyond_stock(self) -> dict[str, Any]:
        return super().beyond_stock() | {"train_cfg.assigner": self.named_assigner}

    def forward_single(self, x: Tensor, scale: nn.Module, stride: int) -> tuple[Tensor, ...]:
        if not self.positive_for_every_box:
            return super().forward_single(x, scale, stride)
        scores, raw, cls_feat, reg_feat = stock.AnchorFreeHead.forward_single(self, x)
        centerness = self.conv_centerness(reg_feat if self.centerness_on_reg else cls_feat)
        return scores, point_distances(scale(raw), stride, True, self.training), centerness


@replaces_stock(MODELS)
class ATSSHead(DenseCore, stock.ATSSHead):
    """mmdet's head, which here takes every choice of the paper's experiments.

    Beside the arguments of ``DenseCore``: ``loss_centerness=None`` removes that branch,
    ``with_scale=False`` the per-level scalar, and ``DistancePointBBoxCoder`` regresses from points.
    """

    conventions = Conventions(
        one_per_image=True, across_processes=True, least_box_weight=1, skips_padding=True
    )

    scales: nn.ModuleList

    def __init__(
        self, *args: Any, loss_centerness: Any = CENTERNESS, with_scale: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(*args, loss_centerness=loss_centerness or CENTERNESS, **kwargs)
        self.from_point = isinstance(self.bbox_coder, DistancePointBBoxCoder)
        if loss_centerness is None:
            self.loss_centerness, self.atss_centerness, self.outputs = None, nn.Identity(), 2
        if not with_scale:
            self.scales = nn.ModuleList(nn.Identity() for _ in self.scales)
        refuse_nonsense(self)

    def beyond_stock(self) -> dict[str, Any]:
        return super().beyond_stock() | {
            "loss_centerness=None": self.outputs == 2,
            "regression from a point": self.from_point,
            "MaxIoUAssigner": isinstance(self.assigner, MaxIoUAssigner),
        }

    def forward(self, x: Levels) -> tuple[Sequence[Tensor], ...]:
        scores, codes, centernesses = super().forward(x)
        if self.from_point:
            codes = [
                point_distances(raw, stride, self.positive_for_every_box, self.training)
                for raw, (stride, _) in zip(codes, self.prior_generator.strides, strict=True)
            ]
        return (scores, codes, centernesses)[: self.outputs]
