"""The steps from targets to losses, by the loss modules that a config names."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from mmdet.models.losses import FocalLoss
from torch import Tensor, nn

from mmdet_ext.functional.batch import apply_to_rows
from mmdet_ext.functional.dense.losses import sigmoid_focal_loss, sum_by_level
from mmdet_ext.functional.dense.maps import flatten_level, read_priors
from mmdet_ext.functional.dense.targets import Targets
from mmdet_ext.ops.compiling import is_compiling


def sampler_avg_factor(targets: Targets) -> Tensor:
    """The number of positives as mmdet's samplers count it: an image without any counts as one.

    Args:
        targets: Those of a batch.

    Returns:
        An fp32 scalar, for this process alone.
    """
    pos = targets.positives
    counts = pos.centerness.new_zeros(len(targets.is_sampled))
    counts.index_add_(0, pos.img_inds, torch.ones_like(pos.centerness))
    return counts.clamp_min_(1).sum()


def prior_labels(targets: Targets, num_classes: int) -> Tensor:
    """Each prior's label (B, P). As in mmdet, that of all but the positives is ``num_classes``."""
    pos = targets.positives
    labels = torch.full_like(targets.is_sampled, num_classes, dtype=torch.long)
    labels[pos.img_inds, pos.prior_inds] = pos.labels
    return labels


def cls_loss(
    loss_cls: Any,
    cls_scores: Sequence[Tensor],
    targets: Targets,
    num_classes: int,
    avg_factor: Tensor,
    pos_weight: float = -1,
) -> Tensor:
    """The classification loss of each level.

    Args:
        loss_cls: The head's loss module.
        cls_scores: The logits (B, A * C, H, W) of each level.
        targets: Those of the batch.
        num_classes: The label of a negative.
        avg_factor: The scalar by which the sums are divided.
        pos_weight: If above 0, the weight of a positive prior, as in ``train_cfg``.

    Returns:
        (L,).
    """
    pos_weight = pos_weight if pos_weight > 0 else 1
    is_focal = type(loss_cls) is FocalLoss and not loss_cls.activated
    if is_focal and loss_cls.reduction == "mean" and pos_weight == 1:
        sums = sigmoid_focal_loss(cls_scores, targets, loss_cls.gamma, loss_cls.alpha)
        return sums * (loss_cls.loss_weight / avg_factor)

    # Any other loss gets a label and a weight for every prior, level by level as in stock.
    pyramid, pos, is_sampled = targets
    labels = prior_labels(targets, num_classes)
    label_weights = is_sampled.float()
    label_weights[pos.img_inds, pos.prior_inds] = pos_weight
    level_losses = []
    for cls_score, level_labels, level_weights in zip(
        cls_scores,
        labels.split(pyramid.num_level_priors, 1),
        label_weights.split(pyramid.num_level_priors, 1),
        strict=True,
    ):
        num_channels = cls_score.shape[1] // pyramid.num_base_priors
        logits = flatten_level(cls_score.float(), num_channels).flatten(0, 1)
        loss = loss_cls(
            logits, level_labels.flatten(), level_weights.flatten(), avg_factor=avg_factor
        )
        level_losses.append(loss.sum())
    return torch.stack(level_losses)


def positives_loss(
    loss: nn.Module,
    pos_preds: Tensor,
    pos_targets: Tensor,
    targets: Targets,
    weights: Tensor | None = None,
) -> Tensor:
    """A loss on the positives alone, such as the box loss, summed within each level.

    Args:
        loss: The head's loss module.
        pos_preds: (M,) or (M, 4), in the order of ``targets.positives``.
        pos_targets: What they should be, in the same shape.
        targets: Those of the batch.
        weights: (M,); by default 1.

    Returns:
        (L,), not yet divided by anything.
    """
    if not is_compiling() and not pos_preds.numel():
        return sum_by_level(pos_preds.flatten(), targets)  # zeros that still have a gradient
    pos_losses = apply_to_rows(partial(loss, reduction_override="none"), pos_preds, pos_targets)
    if pos_losses.ndim > 1:
        pos_losses = pos_losses.sum(1)
    if weights is not None:
        pos_losses = pos_losses * weights
    return sum_by_level(pos_losses, targets)


def centerness_loss(
    loss_centerness: nn.Module, centernesses: Sequence[Tensor], targets: Targets
) -> Tensor:
    """The centerness loss of the positives, summed within each level.

    Args:
        loss_centerness: The head's loss module.
        centernesses: The logits (B, A, H, W) of each level.
        targets: Those of the batch.

    Returns:
        (L,), not yet divided by anything.
    """
    pos = targets.positives
    num_base_priors = targets.pyramid.num_base_priors
    logits = read_priors(centernesses, num_base_priors, pos.img_inds, pos.prior_inds)
    return positives_loss(loss_centerness, logits.view(-1), pos.centerness, targets)
