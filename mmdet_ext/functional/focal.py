"""Focal loss as one pass that takes every logit for background, and a term at the positives."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


class _Background(torch.autograd.Function):
    """Finds the gradient with the value, so that autograd keeps one map and not six."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, weight: Tensor | None, gamma: float) -> Tensor:
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        p = logits.sigmoid()
        focus = p.pow(gamma) if weight is None else p.pow(gamma).mul_(weight)
        loss = F.softplus(logits).mul_(focus)
        total = loss.sum()
        # d/dx p^g softplus(x) = p^g p + g (1 - p) p^g softplus(x): a blend of two terms by p.
        ctx.save_for_backward(loss.mul_(gamma).lerp_(focus, p))
        return total

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        return ctx.saved_tensors[0] * gradient, None, None


def background_loss(logits: Tensor, weight: Tensor | None, gamma: float) -> Tensor:
    """The sum of ``-weight * p ** gamma * log(1 - p)``, in fp32."""
    return _Background.apply(logits, weight, gamma)


def foreground_loss(logits: Tensor, gamma: float) -> Tensor:
    """The sum of ``-(1 - p) ** gamma * log(p)``."""
    return background_loss(-logits, None, gamma)
