"""The corner head's losses, under stock's names."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from mmdet.models.losses import GaussianFocalLoss
from torch import Tensor

from mmdet_ext.functional.batch import BatchGT
from mmdet_ext.functional.corner.keypoints import CORNERS
from mmdet_ext.functional.corner.targets import (
    KeypointTargets,
    gaussian_focal_loss,
    heatmap_label_weights,
    keypoint_targets,
    mean_cell_loss,
)
from mmdet_ext.models.corner.outputs import LevelOutputs
from mmdet_ext.models.overrides import log_stock_path

if TYPE_CHECKING:
    from mmdet_ext.models.corner.head import CentripetalHead


class LevelTargets(NamedTuple):
    """Each by the kind of keypoint."""

    keypoints: Mapping[str, KeypointTargets]
    label_weights: Mapping[str, Tensor]  # of the heatmaps; empty if nothing is ignored


def level_targets(
    gt: BatchGT,
    ignore_bboxes: Sequence[Tensor],
    kinds: Sequence[str],
    heat_logits: Tensor,
    input_shape: Sequence[int],
) -> LevelTargets:
    keypoints = keypoint_targets(gt, kinds, heat_logits.shape, input_shape, heat_logits.device)
    if not ignore_bboxes:
        return LevelTargets(keypoints, label_weights={})
    label_weights = {
        kind: heatmap_label_weights(keypoints[kind].heatmap, ignore_bboxes, input_shape)
        for kind in kinds
    }
    return LevelTargets(keypoints, label_weights)


def stack_losses(
    head: "CentripetalHead", outputs: LevelOutputs, targets: LevelTargets
) -> dict[str, Tensor]:
    """The losses of one level, which is one hourglass stack: stock's ``loss_by_feat_single``.

    Args:
        head: Its loss modules and its grouping are used.
        outputs: The level's predictions.
        targets: Its targets.

    Returns:
        Scalars, each a mean over the kinds of keypoint: ``det_loss``, ``off_loss``,
        ``guiding_loss`` if the adaption has a guiding shift, and the grouping's losses.
    """
    keypoints = targets.keypoints
    preds = {kind: outputs[kind].at(keypoints[kind].cell_inds) for kind in keypoints}

    det_losses = [
        _heatmap_loss(
            head, outputs[kind].heat_logits, keypoints[kind], targets.label_weights.get(kind)
        )
        for kind in keypoints
    ]
    losses = dict(det_loss=torch.stack(det_losses).mean(0))

    offsets = {kind: preds[kind].offsets for kind in keypoints}
    offset_targets = {kind: keypoints[kind].offsets for kind in keypoints}
    losses["off_loss"] = mean_cell_loss(head.loss_offset, offsets, offset_targets)

    shifts = _drop_missing({kind: preds[kind].guiding_shifts for kind in CORNERS})
    if shifts:
        shift_targets = {kind: keypoints[kind].guiding_shifts for kind in CORNERS}
        losses["guiding_loss"] = mean_cell_loss(head.loss_guiding_shift, shifts, shift_targets)

    grouping_preds = _drop_missing({kind: preds[kind].grouping_preds for kind in CORNERS})
    return losses | head.grouping.losses(grouping_preds, keypoints, head.loss_centripetal_shift)


def _drop_missing(preds: Mapping[str, Tensor | None]) -> dict[str, Tensor]:
    return {kind: pred for kind, pred in preds.items() if pred is not None}


def _heatmap_loss(
    head: "CentripetalHead",
    heat_logits: Tensor,
    targets: KeypointTargets,
    label_weights: Tensor | None,
) -> Tensor:
    loss = head.loss_heatmap
    num_pos = max(len(targets.pos_inds), 1)
    if type(loss) is GaussianFocalLoss and loss.reduction == "mean":
        total = gaussian_focal_loss(
            heat_logits,
            targets,
            label_weights,
            alpha=loss.alpha,
            gamma=loss.gamma,
            pos_weight=loss.pos_weight,
            neg_weight=loss.neg_weight,
        )
        return total * loss.loss_weight / num_pos

    log_stock_path(head, "its heatmap loss", f"loss_heatmap={type(loss).__name__}")
    heatmap = heat_logits.float().sigmoid().contiguous()
    gt_heatmap = targets.heatmap.contiguous()
    if label_weights is None:
        return loss(heatmap, gt_heatmap, avg_factor=num_pos)
    return loss(heatmap, gt_heatmap, weight=label_weights.float().contiguous(), avg_factor=num_pos)
