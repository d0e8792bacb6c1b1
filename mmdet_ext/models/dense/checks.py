"""Combinations of choices that make no sense, refused when a head is built."""

from typing import TYPE_CHECKING

from mmdet.models.task_modules import (
    DeltaXYWHBBoxCoder,
    DistancePointBBoxCoder,
    MaxIoUAssigner,
    MlvlPointGenerator,
)

from mmdet_ext.functional.dense.selection import SpatialScaleSelection
from mmdet_ext.models.atss_assigner import ATSSAssigner
from mmdet_ext.models.dense.parts import IOU_LOSSES, uncovered_in_assigner

if TYPE_CHECKING:
    from mmdet_ext.models.dense.core import DenseCore


def check_choices(head: "DenseCore") -> None:
    name = type(head).__name__
    assigner = head.assigner
    from_point = isinstance(head.bbox_coder, DistancePointBBoxCoder)
    is_spatial = isinstance(assigner, SpatialScaleSelection)
    num_levels = head.prior_generator.num_levels

    if isinstance(assigner, ATSSAssigner) and assigner.alpha is not None:
        raise ValueError(
            f"{name}: the assigner's alpha rates predictions, which only DDODHead passes to it."
        )
    if isinstance(head.prior_generator, MlvlPointGenerator) and isinstance(
        head.bbox_coder, DeltaXYWHBBoxCoder
    ):
        raise ValueError(
            f"{name}: a point has no size for DeltaXYWHBBoxCoder to start from; "
            "use DistancePointBBoxCoder."
        )
    if head.num_base_priors > 1 and (from_point or is_spatial):
        raise ValueError(
            f"{name}: the {head.num_base_priors} anchors of a cell share one point, so regression "
            "from a point and SpatialScaleAssigner cannot tell them apart; use one anchor."
        )
    if is_spatial and len(assigner.regress_ranges) != num_levels:
        raise ValueError(
            f"{name}: there are {len(assigner.regress_ranges)} regress_ranges for "
            f"{num_levels} strides."
        )
    by_iou = isinstance(assigner, MaxIoUAssigner) and not uncovered_in_assigner(assigner)
    has_centerness = getattr(head, "loss_centerness", None) is not None
    if by_iou and (from_point or has_centerness) and not head.in_gt_box:
        raise ValueError(
            f"{name}: MaxIoUAssigner makes positives outside their boxes, where centerness and "
            "distances are not defined; set in_gt_box=True."
        )
    if isinstance(head.loss_bbox, IOU_LOSSES) and not head.reg_decoded_bbox:
        raise ValueError(
            f"{name}: {type(head.loss_bbox).__name__} compares boxes, not deltas; "
            "set reg_decoded_bbox=True."
        )
