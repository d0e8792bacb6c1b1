"""Where an original image lies in a network's input."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Frame(NamedTuple):
    """The image was resized by ``scale``, then padded by ``border``. Each is (x, y)."""

    stride: Tensor  # input pixels in a cell of the map
    border: Tensor
    scale: Tensor
    size: Tensor  # of the original image

    @classmethod
    def read(cls, meta: Mapping[str, Any], maps: Tensor) -> "Frame":
        height, width = meta["batch_input_shape"][:2]
        top, _, left, _ = meta.get("border", (0, 0, 0, 0))
        original = meta.get("ori_shape", (torch.inf, torch.inf))
        table = [
            (width / maps.shape[3], height / maps.shape[2]),
            (left, top),
            tuple(meta.get("scale_factor", (1, 1))),
            (original[1], original[0]),
        ]
        return cls(*torch.tensor(table, dtype=torch.float32, device=maps.device))

    def to_pixels(self, places: Tensor) -> Tensor:
        """From cells (2, N) to pixels of the resized image; as in stock, none is negative."""
        return (places * self.stride[:, None] - self.border[:, None]).clamp_min(0)

    def to_cells(self, boxes: Tensor) -> Tensor:
        """From boxes in the resized image to boxes on the map."""
        return (boxes + self.border.repeat(2)) / self.stride.repeat(2)
