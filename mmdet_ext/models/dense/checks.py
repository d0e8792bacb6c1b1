"""Combinations of choices that make no sense, refused when a head is built."""

from typing import TYPE_CHECKING

from mmdet.models.task_modules import MlvlPointGenerator

from mmdet_ext.functional.dense.regression import BoxRegression, PointRegression
from mmdet_ext.functional.dense.selection import IoUSelection, SpatialScaleSelection
from mmdet_ext.models.dense import parts

if TYPE_CHECKING:
    from mmdet_ext.models.dense.core import DenseCore


def refuse_nonsense(head: "DenseCore") -> None:
    selection, regression = parts.selection_of(head.assigner), head.regression()
    anchors, levels = head.num_base_priors, head.prior_generator.num_levels
    from_point, spatial = (
        isinstance(regression, PointRegression),
        isinstance(selection, SpatialScaleSelection),
    )
    ranges = (
        len(selection.regress_ranges) if isinstance(selection, SpatialScaleSelection) else levels
    )
    uncovered = head.uncovered()
    needs_core = next((name for name, chosen in head.beyond_stock().items() if chosen), None)
    faults = {
        f"{needs_core} cannot be combined with {uncovered}, which only mmdet's own code runs": (
            needs_core and uncovered
        ),
        "the assigner's alpha rates predictions, which only DDODHead passes to it": (
            isinstance(head.assigner, parts.ATSSAssigner) and head.assigner.alpha is not None
        ),
        "a point has no size for DeltaXYWHBBoxCoder to start from; use DistancePointBBoxCoder": (
            isinstance(head.prior_generator, MlvlPointGenerator)
            and isinstance(regression, BoxRegression)
        ),
        f"the {anchors} anchors of a cell share one point, so regression from a point and "
        "SpatialScaleAssigner cannot tell them apart; use one anchor": (
            anchors > 1 and (from_point or spatial)
        ),
        f"there are {ranges} regress_ranges for {levels} strides": (ranges != levels),
        "MaxIoUAssigner makes positives outside their boxes, where centerness and distances are "
        "not defined; set in_gt_box=True": (
            isinstance(selection, IoUSelection)
            and (from_point or head.outputs == 3)
            and not head.in_gt_box
        ),
        "regression from a point needs the distances of ATSSHead or FCOSHead": (
            from_point and not hasattr(head, "scales")
        ),
        f"{type(head.loss_bbox).__name__} compares boxes, not codes; set reg_decoded_bbox=True": (
            isinstance(head.loss_bbox, parts.OVERLAP_LOSSES) and not head.reg_decoded_bbox
        ),
    }
    for fault, applies in faults.items():
        if applies:
            raise ValueError(f"{type(head).__name__}: {fault}.")
