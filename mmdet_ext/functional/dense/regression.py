"""How a head's four numbers become a box, from an anchor or from a point.

The box coding itself is that of the head's ``bbox_coder``. Priors, predictions and boxes are
(M, 4), and distances are in pixels.
"""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

# Signed distances start at about 2 strides, in the middle of a level's boxes, and are damped as the
# usual stds damp the size of a box.
SIGNED_START = 1.5
SIGNED_STD = 0.3
SIGNED_LIMIT = 10  # keeps sinh finite


class Coder(Protocol):
    """As mmdet's ``BaseBBoxCoder``."""

    def encode(self, priors: Tensor, gt_bboxes: Tensor, /) -> Tensor: ...

    def decode(self, priors: Tensor, bbox_preds: Tensor, /) -> Tensor: ...


@dataclass(frozen=True)
class BoxRegression:
    """Deltas from an anchor.

    Args:
        coder: A ``DeltaXYWHBBoxCoder``.
    """

    coder: Coder

    def encode(self, priors: Tensor, gt_bboxes: Tensor) -> Tensor:
        return self.coder.encode(priors, gt_bboxes)

    def decode(self, priors: Tensor, bbox_preds: Tensor) -> Tensor:
        return self.coder.decode(priors, bbox_preds)


@dataclass(frozen=True)
class PointRegression:
    """The distances from a prior's center to the left, top, right and bottom sides.

    Args:
        coder: A ``DistancePointBBoxCoder``.
    """

    coder: Coder

    def encode(self, priors: Tensor, gt_bboxes: Tensor) -> Tensor:
        return self.coder.encode(_points(priors), gt_bboxes)

    def decode(self, priors: Tensor, bbox_preds: Tensor) -> Tensor:
        return self.coder.decode(_points(priors), bbox_preds)

    def distances(self, raw: Tensor) -> Tensor:
        """The box layer's output (B, 4, H, W) as distances in strides."""
        return raw.float().clamp(min=0)


class SignedPointRegression(PointRegression):
    """Distances that may be negative, so that a point can reach a box that does not hold it."""

    def distances(self, raw: Tensor) -> Tensor:
        # sinh is linear near 0 and exponential far off, so that long boxes do not drown tiny ones.
        signed = (SIGNED_START + raw.float() * SIGNED_STD).clamp(-SIGNED_LIMIT, SIGNED_LIMIT).sinh()
        # Where two opposite sides come out crossed, they change places.
        opposite = signed.roll(2, dims=1)
        return torch.maximum(signed, -opposite)


Regression = BoxRegression | PointRegression


def _points(priors: Tensor) -> Tensor:
    top_left, bottom_right = priors.chunk(2, 1)
    return (top_left + bottom_right) * 0.5
