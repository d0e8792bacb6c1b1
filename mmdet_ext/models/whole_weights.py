"""Refusing to predict with a checkpoint that did not fit."""

from typing import Any

import torch
from mmengine.model import BaseModule
from torch import Tensor

from mmdet_ext.errors import UserError


class WholeWeights(BaseModule):
    """Goes before a head among the bases.

    mmengine leaves a parameter of another shape as it was, with a warning. That suits fine-tuning
    for other classes, but predictions from such a parameter are noise until it has been trained.
    """

    _unfilled: tuple[str, tuple[int, ...], Tensor] | None = None  # name, stored shape, value

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **more: Any) -> None:
        for name, own in self.named_parameters():
            stored = state_dict.get(prefix + name)
            if stored is not None and stored.shape != own.shape:
                self._unfilled = name, tuple(stored.shape), own.detach().cpu().clone()
                break
        super()._load_from_state_dict(state_dict, prefix, *args, **more)

    def require_whole_weights(self) -> None:
        if self._unfilled is None:
            return
        name, stored, value = self._unfilled
        if torch.equal(self.get_parameter(name).cpu().to(value.dtype), value):
            raise CheckpointMismatchError(
                f"The checkpoint does not fit {type(self).__name__}(num_classes="
                f"{self.num_classes}): its {name} has shape {stored}, not {tuple(value.shape)}. "
                "Use the config that it was trained with, or train from it first."
            )
        self._unfilled = None


class CheckpointMismatchError(UserError, ValueError):
    """Most often, the checkpoint was trained for another number of classes."""
