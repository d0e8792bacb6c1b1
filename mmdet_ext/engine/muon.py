"""An optimizer that learns much in few steps."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from mmdet.registry import OPTIMIZERS
from torch import Tensor

from mmdet_ext.engine.native_bfloat16 import has_native_bfloat16

# Of the polynomial a x + b x^3 + c x^5 that Muon's authors apply to the singular values.
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ADAM_RMS = 0.2  # the usual size of Adam's update, so that one learning rate suits both rules
EPS = 1e-8


def orthogonalize(matrix: Tensor, steps: int) -> Tensor:
    """Bring a matrix's singular values near 1, and keep its singular vectors."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T, steps).T  # the Gram matrix of the shorter side is smaller
    a, b, c = NEWTON_SCHULZ
    x = matrix / (matrix.norm() + EPS)
    if has_native_bfloat16(matrix.device.type):
        x = x.bfloat16()
    for _ in range(steps):
        gram = x @ x.T
        polynomial = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.addmm(x, polynomial, x, beta=a)
    return x.to(matrix.dtype)


@OPTIMIZERS.register_module(force=True)
class MuonAdamW(torch.optim.Optimizer):
    """Muon (Jordan et al., 2024) for the weights that mix channels, and Adam for the others.

    Muon steps along the orthogonalized momentum, so that a layer learns its weak directions as
    fast as its strong ones. torch's own ``Muon`` takes no convolutions.

    Args:
        params: Parameters, or groups of them.
        lr: The learning rate of both rules.
        betas: The decay of the gradient's running mean, and of Adam's running square.
        weight_decay: Decoupled, as in AdamW. Biases and norms are not decayed.
        ns_steps: The Newton-Schulz iterations of ``orthogonalize``.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.0,
        ns_steps: int = 5,
    ) -> None:
        defaults = dict(lr=lr, betas=betas, weight_decay=weight_decay, ns_steps=ns_steps)
        super().__init__(params, defaults)

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        """Update every parameter that has a gradient, and return the loss of ``closure``."""
        loss = None if closure is None else torch.enable_grad()(closure)()
        for group in self.param_groups:
            for param in group["params"]:
                if param.grad is None:
                    continue
                if param.ndim > 1:
                    param.mul_(1 - group["lr"] * group["weight_decay"])
                mixes_channels = param.ndim > 1 and param.shape[1] > 1
                rule = self._muon_update if mixes_channels else self._adam_update
                param.sub_(rule(param.grad, self.state[param], group), alpha=group["lr"])
        return loss

    @staticmethod
    def _muon_update(grad: Tensor, state: dict, group: dict) -> Tensor:
        if not state:
            state["exp_avg"] = torch.zeros_like(grad)
        momentum = group["betas"][0]
        state["exp_avg"].lerp_(grad, 1 - momentum)
        nesterov = grad.lerp(state["exp_avg"], momentum)
        # The order of the columns does not matter. In this one, channels-last needs no copy.
        kernels = nesterov.movedim(1, -1)
        matrix = orthogonalize(kernels.flatten(1), group["ns_steps"])
        matrix *= ADAM_RMS * max(matrix.shape) ** 0.5
        return matrix.reshape(kernels.shape).movedim(-1, 1)

    @staticmethod
    def _adam_update(grad: Tensor, state: dict, group: dict) -> Tensor:
        if not state:
            state.update(step=0, exp_avg=torch.zeros_like(grad), exp_avg_sq=torch.zeros_like(grad))
        beta1, beta2 = group["betas"]
        state["step"] += 1
        mean = state["exp_avg"].lerp_(grad, 1 - beta1) / (1 - beta1 ** state["step"])
        square = state["exp_avg_sq"].lerp_(grad.square(), 1 - beta2) / (1 - beta2 ** state["step"])
        return mean.div_(square.sqrt_().add_(EPS))
