"""Reading a head's outputs, one map (B, A * C, H, W) for each level, at priors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor


class LazyOutput(ABC):
    """Stands in for one of a head's outputs, and computes it only where ``read_priors`` reads."""

    @abstractmethod
    def at(self, img_inds: Tensor, prior_inds: Tensor) -> Tensor:
        """The predictions (M, C) of M priors."""


def flatten_level(level: Tensor, num_channels: int) -> Tensor:
    """One level as (B, its priors, C), in mmdet's order. It makes a copy."""
    return level.permute(0, 2, 3, 1).reshape(len(level), -1, num_channels)


def concat_levels(levels: Sequence[Tensor], num_base_priors: int) -> Tensor:
    """Levels end to end, as (B, A, C, their cells). One level alone is not copied."""
    joined = _concat_cells(levels)
    num_imgs, _, num_cells = joined.shape
    return joined.view(num_imgs, num_base_priors, -1, num_cells)


def _concat_cells(levels: Sequence[Tensor]) -> Tensor:
    flat = [level.flatten(2) for level in levels]
    return flat[0] if len(flat) == 1 else torch.cat(flat, 2)


def locate_priors(prior_inds: Tensor, num_base_priors: int) -> tuple[Tensor, Tensor]:
    """Each prior's index within its cell, and that of its cell."""
    cell_inds = prior_inds.div(num_base_priors, rounding_mode="trunc")
    return prior_inds.sub(cell_inds, alpha=num_base_priors), cell_inds


def read_priors(
    levels: Sequence[Tensor] | LazyOutput,
    num_base_priors: int,
    img_inds: Tensor,
    prior_inds: Tensor,
) -> Tensor:
    """The predictions of M priors.

    Args:
        levels: One of a head's outputs, such as ``bbox_preds``.
        num_base_priors: A.
        img_inds: (M,).
        prior_inds: (M,).

    Returns:
        (M, C), in fp32.
    """
    if isinstance(levels, LazyOutput):
        return levels.at(img_inds, prior_inds).float()
    if num_base_priors == 1:
        return _concat_cells(levels)[img_inds, :, prior_inds].float()
    base_inds, cell_inds = locate_priors(prior_inds, num_base_priors)
    return concat_levels(levels, num_base_priors)[img_inds, base_inds, :, cell_inds].float()
