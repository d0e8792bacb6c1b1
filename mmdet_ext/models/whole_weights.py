"""Refusing to predict with a checkpoint that did not fit.

mmengine leaves a weight that a checkpoint lacks, or holds in another shape, as it was, and only
warns. That suits fine-tuning, but until the model has been trained its predictions are noise.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from mmengine.model import BaseModule
from torch import Tensor

from mmdet_ext.errors import UserError

# The key under which a head notes what its box outputs mean. It goes in a state dict's
# ``_metadata``, beside torch's version of each layer, so the keys stay those of stock's head.
SIGNED_DISTANCES = "signed_distances"

# The parts of a detector, beside the head, on which its predictions depend.
OTHER_PARTS = ("backbone.", "neck.", "mask_head.")

# How torch reports a weight of another shape.
SIZE_MISMATCH = re.compile(r"size mismatch for (\S+): .*?Size\((\[.*?\])\).*?Size\((\[.*?\])\)")


class CheckpointMismatchError(UserError, ValueError):
    """The checkpoint was trained with another model than the one that it is loaded into."""


class _Load(NamedTuple):
    """One loading of a state dict into a head.

    The two lists are those to which every layer of the model reports, so by the time of a
    prediction they tell of the parts before and after the head too.
    """

    prefix: str  # of the head's keys
    missing_keys: list[str]
    error_msgs: list[str]
    signed_distances: bool | None  # as the checkpoint was trained, if it says
    biases: dict[str, Tensor]  # the head's, after loading
    unfilled_before: frozenset[str] | None  # None if nothing had been loaded before

    def concerns_prediction(self, key: str) -> bool:
        if key.endswith("num_batches_tracked") or key.startswith(f"{self.prefix}loss_"):
            return False
        detector_prefix = re.sub(r"[^.]*\.$", "", self.prefix)
        other_prefixes = tuple(detector_prefix + part for part in OTHER_PARTS)
        return key.startswith(self.prefix) or key.startswith(other_prefixes)

    def missing(self) -> list[str]:
        """The keys that neither this state dict nor an earlier one has filled."""
        keys = [key for key in self.missing_keys if self.concerns_prediction(key)]
        if self.unfilled_before is None:
            return keys
        return [key for key in keys if key in self.unfilled_before]

    def misshapen(self) -> dict[str, str]:
        """For each key that the state dict holds in another shape, a sentence that says so."""
        sentences = {}
        for key, stored_shape, own_shape in SIZE_MISMATCH.findall("\n".join(self.error_msgs)):
            if self.concerns_prediction(key):
                sentences[key] = f"its {key} has shape {stored_shape}, not {own_shape}"
        return sentences


class WholeWeights(BaseModule):
    """Lets a head refuse to predict from a checkpoint that does not fit it or its detector.

    It goes before the stock head among the bases, and the head calls ``require_whole_weights``
    before it predicts. Training the model, or loading what was lacking, ends the refusal.
    """

    signed_distances: bool = False  # whether the box outputs are distances that may be negative

    _was_loaded = False
    _unchecked_load: _Load | None = None

    def require_whole_weights(self) -> None:
        """Raise ``CheckpointMismatchError`` if predictions would come from unfilled weights."""
        load = self._unchecked_load
        if load is None:
            return
        faults = self._faults(load)
        if faults and not self._has_learned_since(load):
            raise CheckpointMismatchError(
                f"The checkpoint does not fit this model with {type(self).__name__}(num_classes="
                f"{self.num_classes}): {'; '.join(faults)}. Use the config that it was trained "
                "with, or train from it first."
            )
        self._unchecked_load = None

    def train(self, mode: bool = True) -> "WholeWeights":
        # The head's weights cannot tell of every training, since the head may be the frozen part.
        if mode:
            self._unchecked_load = None
        return super().train(mode)

    def _faults(self, load: _Load) -> list[str]:
        faults = []
        if missing := load.missing():
            faults.append(f"it lacks {len(missing)} weights, from {missing[0]} to {missing[-1]}")
        if misshapen := load.misshapen():
            faults.append(next(iter(misshapen.values())))
        if load.signed_distances not in (None, self.signed_distances):
            trained = "with" if load.signed_distances else "without"
            faults.append(
                f"it was trained {trained} signed distances, so it needs "
                f"positive_for_every_box={load.signed_distances}"
            )
        return faults

    def _has_learned_since(self, load: _Load) -> bool:
        """Whether a bias has moved, as under a training loop that never calls ``train()``.

        Weights would not do, since fusing convolutions with their norms changes them too.
        """
        return any(
            not torch.equal(param, load.biases[name].to(param))
            for name, param in self.named_parameters()
            if name in load.biases
        )

    def _unfilled_keys(self) -> frozenset[str] | None:
        """The keys that still wait for their values, or None if nothing was ever loaded."""
        load = self._unchecked_load
        if load is None:
            return frozenset() if self._was_loaded else None
        return frozenset(load.missing()).union(load.misshapen())

    def _biases_after_loading(
        self, state_dict: Mapping[str, Tensor], prefix: str
    ) -> dict[str, Tensor]:
        biases = {}
        for name, param in self.named_parameters():
            if name.endswith("bias"):
                stored = state_dict.get(prefix + name, param)
                value = stored if stored.shape == param.shape else param
                biases[name] = value.detach().clone()
        return biases

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if hasattr(destination, "_metadata"):  # a caller may bring a plain dict
            own_metadata = destination._metadata[prefix.removesuffix(".")]
            own_metadata[SIGNED_DISTANCES] = bool(self.signed_distances)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Tensor],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        # First, since mmdet's FCOS head renames the keys of its old checkpoints here.
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        self._unchecked_load = _Load(
            prefix=prefix,
            missing_keys=missing_keys,  # the list itself, to which later layers append
            error_msgs=error_msgs,
            signed_distances=local_metadata.get(SIGNED_DISTANCES),
            biases=self._biases_after_loading(state_dict, prefix),
            unfilled_before=self._unfilled_keys(),
        )
        self._was_loaded = True
