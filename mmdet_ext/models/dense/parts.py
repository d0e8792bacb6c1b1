"""Which of mmdet's components the fast path covers, and its counterpart of each.

Of mmdet's types only the exact ones are covered, since a subclass may do anything.
"""

from functools import partial
from typing import Any

from mmdet.models import losses
from mmdet.models.task_modules import (
    AnchorGenerator,
    DeltaXYWHBBoxCoder,
    DistancePointBBoxCoder,
    MaxIoUAssigner,
    MlvlPointGenerator,
    PseudoSampler,
)
from mmdet.registry import TASK_UTILS
from torch import Tensor

from mmdet_ext.functional.dense.regression import (
    BoxRegression,
    PointRegression,
    Regression,
    SignedPointRegression,
)
from mmdet_ext.functional.dense.selection import (
    AdaptiveSelection,
    Batch,
    IoUSelection,
    Selection,
    SpatialScaleSelection,
)
from mmdet_ext.models.atss_assigner import ATSSAssigner, is_plain_iou
from mmdet_ext.models.overrides import overridden_method

TASK_UTILS.register_module("SpatialScaleAssigner", module=SpatialScaleSelection, force=True)

IOU_LOSSES = (
    losses.IoULoss,
    losses.GIoULoss,
    losses.DIoULoss,
    losses.CIoULoss,
    losses.EIoULoss,
    losses.SIoULoss,
)
ELEMENTWISE_LOSSES = (losses.L1Loss, losses.SmoothL1Loss, losses.BalancedL1Loss, losses.MSELoss)


def covers_generator(generator: Any) -> bool:
    if type(generator) is AnchorGenerator:
        return not generator.use_box_type
    return type(generator) is MlvlPointGenerator


def covers_coder(coder: Any) -> bool:
    return type(coder) in (DeltaXYWHBBoxCoder, DistancePointBBoxCoder) and not coder.use_box_type


def covers_sampler(sampler: Any) -> bool:
    return sampler is None or type(sampler) is PseudoSampler


def uncovered_in_assigner(assigner: Any) -> str | None:
    """What the fast path would miss, since it reads an assigner's numbers and never calls it."""
    if assigner is None or isinstance(assigner, SpatialScaleSelection):
        return None
    name = type(assigner).__name__
    if type(assigner) not in (ATSSAssigner, MaxIoUAssigner):
        return f"this {name}"
    if not is_plain_iou(assigner.iou_calculator):
        return f"the iou_calculator of this {name}"
    if type(assigner) is ATSSAssigner:
        setting = None if assigner.alpha is None else "alpha"
    else:
        setting = _uncovered_iou_setting(assigner)
    if setting is not None:
        return f"{name}({setting}={getattr(assigner, setting)!r})"
    return overridden_method(assigner, type(assigner), ["assign"])


def _uncovered_iou_setting(assigner: MaxIoUAssigner) -> str | None:
    if not isinstance(assigner.neg_iou_thr, float) or assigner.neg_iou_thr <= 0:
        return "neg_iou_thr"
    if assigner.pos_iou_thr <= 0:
        return "pos_iou_thr"
    if not assigner.gt_max_assign_all:
        return "gt_max_assign_all"
    if not assigner.ignore_wrt_candidates:
        return "ignore_wrt_candidates"
    if assigner.perm_repeat_gt_cfg is not None:
        return "perm_repeat_gt_cfg"
    return None


def covers_cls_loss(loss: Any) -> bool:
    return not getattr(loss, "custom_accuracy", False)


def covers_bbox_loss(loss: Any) -> bool:
    """Whether it is a sum over the positives, so that the other priors can be left out."""
    return type(loss) in IOU_LOSSES + ELEMENTWISE_LOSSES and loss.reduction == "mean"


def covers_centerness_loss(loss: Any) -> bool:
    if loss is None:
        return True
    is_binary = type(loss) is losses.CrossEntropyLoss and loss.use_sigmoid
    return (is_binary or type(loss) in ELEMENTWISE_LOSSES) and loss.reduction == "mean"


def regression_of(coder: Any, signed: bool) -> Regression:
    """The regression of a covered coder. ``signed`` applies to distances alone."""
    if not isinstance(coder, DistancePointBBoxCoder):
        return BoxRegression(coder)
    return SignedPointRegression(coder) if signed else PointRegression(coder)


def selection_of(assigner: Any) -> Selection:
    """The rule of a covered assigner. It follows the assigner if a hook changes its numbers."""
    if isinstance(assigner, ATSSAssigner):
        return partial(_select_by_atss, assigner)
    if isinstance(assigner, MaxIoUAssigner):
        return partial(_select_by_iou, assigner)
    return assigner


def _select_by_atss(assigner: ATSSAssigner, batch: Batch) -> Tensor:
    return AdaptiveSelection(assigner.topk)(batch)


def _select_by_iou(assigner: MaxIoUAssigner, batch: Batch) -> Tensor:
    min_pos_iou = assigner.min_pos_iou if assigner.match_low_quality else None
    return IoUSelection(assigner.pos_iou_thr, assigner.neg_iou_thr, min_pos_iou)(batch)
