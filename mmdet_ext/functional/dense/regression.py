"""How four predicted numbers (M, 4) become a box, from an anchor or from a point."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from mmdet_ext.functional.dense.pyramid import Places

MAX_LOG_RATIO = math.log(1000 / 16)
# Signed distances start at about 2 strides, in the middle of a level's boxes, and are damped as the
# usual stds damp the size of a box.
SIGNED_START, SIGNED_STD = 1.5, 0.3


class Regression(Protocol):
    def encode(self, at: Places, boxes: Tensor) -> Tensor: ...

    def decode(self, at: Places, code: Tensor) -> Tensor: ...


def _middle_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    low, high = boxes.chunk(2, 1)
    return (low + high) * 0.5, high - low


@dataclass(frozen=True)
class BoxRegression:
    """The centre's shift in anchor sizes, and the logarithm of the size's ratio."""

    means: Sequence[float]
    stds: Sequence[float]

    def encode(self, at: Places, boxes: Tensor) -> Tensor:
        start, unit = _middle_and_size(at.boxes)
        middle, size = _middle_and_size(boxes)
        deltas = torch.cat([(middle - start) / unit, (size / unit).log()], 1)
        return (deltas - deltas.new_tensor(self.means)) / deltas.new_tensor(self.stds)

    def decode(self, at: Places, code: Tensor) -> Tensor:
        start, unit = _middle_and_size(at.boxes)
        deltas = code * code.new_tensor(self.stds) + code.new_tensor(self.means)
        shift, growth = deltas.chunk(2, 1)
        middle = start + unit * shift
        half = unit * growth.clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO).exp() * 0.5
        return torch.cat([middle - half, middle + half], 1)


@dataclass(frozen=True)
class PointRegression:
    """The distances to the left, top, right and bottom sides, in pixels or in strides."""

    in_strides: bool
    signed: bool = False  # distances may be negative, so the sides may come out crossed

    def _frame(self, at: Places) -> tuple[Tensor, Tensor]:
        """The points (M, 4), and the move of each side for one unit of its distance."""
        points = (at.boxes + at.boxes.roll(2, 1)) * 0.5
        outward = points.new_tensor([-1, -1, 1, 1])
        if self.in_strides:
            outward = outward * at.stride.repeat(1, 2)
        return points, outward

    def encode(self, at: Places, boxes: Tensor) -> Tensor:
        points, unit = self._frame(at)
        return (boxes - points) / unit

    def decode(self, at: Places, code: Tensor) -> Tensor:
        points, unit = self._frame(at)
        boxes = points + code * unit
        if not self.signed:
            return boxes
        first, second = boxes.chunk(2, 1)
        return torch.cat([first.minimum(second), first.maximum(second)], 1)


def point_distances(raw: Tensor, stride: float, signed: bool, training: bool) -> Tensor:
    """A layer's output as distances: in strides while training, as stock has it, else in pixels.

    ReLU cannot reach a box that does not hold the point. Signed distances can. They go through
    sinh, linear near 0 and exponential far off, so that long boxes do not drown tiny ones.
    """
    distances = (
        (SIGNED_START + raw.float() * SIGNED_STD).clamp(-10, 10).sinh()
        if signed
        else raw.float().clamp(min=0)
    )
    return distances if training else distances * stride
