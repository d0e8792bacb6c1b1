"""Focal loss as one pass that takes every logit for a negative, corrected at the positives."""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class _NegativeLoss(NamedTuple):
    """The focal loss of logits whose target is 0, and what its derivative needs."""

    loss: Tensor  # -weight * p ** gamma * log(1 - p)
    focal_weight: Tensor  # weight * p ** gamma
    p: Tensor

    @classmethod
    def of(cls, logits: Tensor, weight: Tensor | float, gamma: float) -> "_NegativeLoss":
        one_minus_p = logits.neg().sigmoid_()
        p = 1 - one_minus_p
        focal_weight = p.pow(gamma).mul_(weight)
        # -log(1 - p) is softplus, whose own kernel takes four times as long. Where 1 - p
        # underflows, it is the logit.
        tiny = torch.finfo(logits.dtype).tiny
        softplus = one_minus_p.clamp_min_(tiny).log_().neg_().clamp_min_(logits)
        return cls(softplus.mul_(focal_weight), focal_weight, p)

    def into_slope(self, gamma: float) -> Tensor:
        """The derivative, (1 - p) * gamma * loss + p * focal_weight. It overwrites ``loss``."""
        return self.loss.mul_(gamma).lerp_(self.focal_weight, self.p)


class _FocalLoss(torch.autograd.Function):
    """Finds the gradient with the value, so that autograd keeps one map and not six."""

    @staticmethod
    def forward(
        ctx: Any,
        logits: Tensor,
        neg_weight: Tensor,
        pos_inds: tuple[Tensor, ...],
        pos_weight: float,
        gamma: float,
        keep_last_dim: bool,
    ) -> Tensor:
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        everywhere = _NegativeLoss.of(logits, neg_weight, gamma)
        # A positive's loss is that of a negative with the logit negated.
        at_positives = _NegativeLoss.of(-logits[pos_inds], pos_weight, gamma)
        losses = everywhere.loss.index_put_(pos_inds, at_positives.loss)
        total = losses.sum(tuple(range(losses.ndim - 1))) if keep_last_dim else losses.sum()
        slopes = everywhere.into_slope(gamma).index_put_(pos_inds, -at_positives.into_slope(gamma))
        ctx.save_for_backward(slopes)
        return total

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (slopes,) = ctx.saved_tensors
        return slopes * gradient, None, None, None, None, None


def focal_loss(
    logits: Tensor,
    neg_weight: Tensor,
    pos_inds: tuple[Tensor, ...],
    pos_weight: float,
    gamma: float,
    keep_last_dim: bool = False,
) -> Tensor:
    """The sigmoid focal loss, without a one-hot target.

    Args:
        logits: Of any shape.
        neg_weight: The weight of the negatives; it broadcasts over the logits.
        pos_inds: The positives are ``logits[pos_inds]``: one index tensor for each axis.
        pos_weight: The weight of the positives.
        gamma: The focusing exponent.
        keep_last_dim: Sum over the other axes alone. It needs at least two axes.

    Returns:
        The summed loss in fp32: a scalar, or as long as the last axis.
    """
    return _FocalLoss.apply(logits, neg_weight, pos_inds, pos_weight, gamma, keep_last_dim)
