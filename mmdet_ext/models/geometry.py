"""Where an original image lies in a network's input and on its feature map."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor


class ImageGeometry(NamedTuple):
    """The image was resized by ``scale_factor``, then padded by ``border``. Each is (x, y)."""

    stride: Tensor  # input pixels in a cell of the map
    border: Tensor  # on the left and at the top
    scale_factor: Tensor
    ori_size: Tensor  # infinite if it is not known

    @classmethod
    def from_meta(
        cls, img_meta: Mapping[str, Any], feat: Tensor, device: torch.device | None = None
    ) -> "ImageGeometry":
        """Read an image's meta information, for a map (B, C, H, W) that covers the whole input.

        The result is on ``device``, by default the map's.
        """
        input_h, input_w = img_meta["batch_input_shape"][:2]
        feat_h, feat_w = feat.shape[2:]
        top, _, left, _ = img_meta.get("border", (0, 0, 0, 0))
        ori_h, ori_w = img_meta.get("ori_shape", (torch.inf, torch.inf))[:2]
        fields: list[Sequence[float]] = [
            (input_w / feat_w, input_h / feat_h),
            (left, top),
            tuple(img_meta.get("scale_factor", (1, 1))),
            (ori_w, ori_h),
        ]
        return cls._make(torch.tensor(fields, dtype=torch.float32, device=device or feat.device))

    def image_size(self, rescale: bool) -> Tensor:
        """The size of the original image if ``rescale``, else of the resized one."""
        return self.ori_size if rescale else self.ori_size * self.scale_factor

    def points_to_pixels(self, points: Tensor) -> Tensor:
        """From cells (2, N) to pixels of the resized image; as in stock, none is negative."""
        return (points * self.stride[:, None] - self.border[:, None]).clamp_min(0)

    def bboxes_to_cells(self, bboxes: Tensor) -> Tensor:
        """From boxes in the resized image to boxes on the map."""
        return (bboxes + self.border.repeat(2)) / self.stride.repeat(2)

    def bboxes_to_original(self, bboxes: Tensor) -> Tensor:
        """From boxes in the resized image to boxes in the original."""
        return bboxes / self.scale_factor.repeat(2)
