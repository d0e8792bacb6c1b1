"""Focal loss as one pass that takes every logit for background, corrected at the positives."""

from typing import Any

import torch
from torch import Tensor

Index = tuple[Tensor, ...]  # one tensor for each axis


def _as_background(
    logits: Tensor, weight: Tensor | float, gamma: float
) -> tuple[Tensor, Tensor, Tensor]:
    """``-weight * p ** gamma * log(1 - p)``, its factor before the logarithm, and p."""
    rest = logits.neg().sigmoid_()
    p = 1 - rest
    focus = p.pow(gamma).mul_(weight)
    # softplus, whose own kernel takes four times as long. Where 1 - p underflows it is the logit.
    softplus = rest.clamp_min_(torch.finfo(rest.dtype).tiny).log_().neg_().clamp_min_(logits)
    return softplus.mul_(focus), focus, p


class _Focal(torch.autograd.Function):
    """Finds the gradient with the value, so that autograd keeps one map and not six."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, weight: Tensor, entries: Index, positive: float, gamma: float
    ) -> Tensor:
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        # A positive is background with the logit negated.
        terms = _as_background(logits, weight, gamma)
        at_entries = _as_background(-logits[entries], positive, gamma)
        total = terms[0].index_put_(entries, at_entries[0]).sum()
        # d/dx p^g softplus(x) = p * p^g + (1 - p) * g p^g softplus(x): a blend of two terms by p.
        slope, correction = (
            loss.mul_(gamma).lerp_(focus, p) for loss, focus, p in (terms, at_entries)
        )
        ctx.save_for_backward(slope.index_put_(entries, -correction))
        return total

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        return ctx.saved_tensors[0] * gradient, None, None, None, None


def focal_loss(
    logits: Tensor, weight: Tensor, entries: Index, positive_weight: float, gamma: float
) -> Tensor:
    """The summed focal loss in fp32, with positives at ``logits[entries]``.

    ``weight`` broadcasts over the logits and applies to background alone.
    """
    return _Focal.apply(logits, weight, entries, positive_weight, gamma)
