"""The core's counterpart of each component that an mmdet config names; None if it has none."""

from functools import lru_cache
from typing import Any

import torch
from mmdet.models import losses
from mmdet.models import task_modules as stock
from mmdet.registry import TASK_UTILS

from mmdet_ext.functional.dense.pyramid import Lattice, Pyramid
from mmdet_ext.functional.dense.regression import BoxRegression, PointRegression, Regression
from mmdet_ext.functional.dense.selection import (
    AdaptiveSelection,
    IoUSelection,
    Selection,
    SpatialScaleSelection,
)
from mmdet_ext.models.atss_assigner import ATSSAssigner, is_plain_iou

TASK_UTILS.register_module("SpatialScaleAssigner", module=SpatialScaleSelection, force=True)

# Losses that are sums over the positives, so that leaving out the other priors changes nothing.
OVERLAP_LOSSES = (
    losses.IoULoss,
    losses.GIoULoss,
    losses.DIoULoss,
    losses.CIoULoss,
    losses.EIoULoss,
    losses.SIoULoss,
)
COORDINATE_LOSSES = (losses.L1Loss, losses.SmoothL1Loss, losses.BalancedL1Loss, losses.MSELoss)


@lru_cache(maxsize=4)
def lattice_of(generator: Any) -> Lattice | None:
    if type(generator) is stock.MlvlPointGenerator:
        return Lattice.of_points(generator.strides, generator.offset)
    if type(generator) is stock.AnchorGenerator:
        return Lattice(generator.strides, torch.stack(generator.base_anchors))
    return None


@lru_cache(maxsize=4)
@torch.inference_mode(False)
def pyramid_of(generator: Any, sizes: tuple[torch.Size, ...], device: torch.device) -> Pyramid:
    """Batches come in few shapes, so the last few pyramids are kept, with their priors."""
    lattice = lattice_of(generator)
    assert lattice is not None
    return Pyramid(lattice, sizes, device)


def regression_of(coder: Any, in_strides: bool, signed: bool) -> Regression | None:
    if getattr(coder, "use_box_type", False):
        return None
    if type(coder) is stock.DistancePointBBoxCoder:
        return PointRegression(in_strides, signed)
    if type(coder) is stock.DeltaXYWHBBoxCoder and not coder.add_ctr_clamp:
        return BoxRegression(coder.means, coder.stds)
    return None


def selection_of(assigner: Any) -> Selection | None:
    if isinstance(assigner, SpatialScaleSelection):
        return assigner
    if not is_plain_iou(getattr(assigner, "iou_calculator", None)):
        return None
    if type(assigner) is ATSSAssigner and assigner.alpha is None:
        return AdaptiveSelection(assigner.topk)
    if (
        type(assigner) is stock.MaxIoUAssigner
        and isinstance(assigner.neg_iou_thr, float)
        and min(assigner.neg_iou_thr, assigner.pos_iou_thr) > 0
        and assigner.gt_max_assign_all
        and assigner.ignore_wrt_candidates
        and assigner.perm_repeat_gt_cfg is None
    ):
        best_from = assigner.min_pos_iou if assigner.match_low_quality else None
        return IoUSelection(assigner.pos_iou_thr, assigner.neg_iou_thr, best_from)
    return None


def is_plain_focal(loss: Any) -> bool:
    return type(loss) is losses.FocalLoss and not loss.activated and loss.reduction == "mean"


def is_plain_box_loss(loss: Any) -> bool:
    return type(loss) in OVERLAP_LOSSES + COORDINATE_LOSSES and loss.reduction == "mean"
