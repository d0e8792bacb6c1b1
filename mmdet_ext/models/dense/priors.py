"""The priors of a head's generator as a ``Pyramid``, and which of them lie in an image."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from mmdet.models.task_modules import AnchorGenerator, MlvlPointGenerator, anchor_inside_flags
from torch import Tensor

from mmdet_ext.functional.dense.pyramid import Pyramid

POINT_SIDE = 8  # in strides: the square that stands for a point wherever an IoU is needed


def as_anchor_generator(generator: AnchorGenerator | MlvlPointGenerator) -> AnchorGenerator:
    """The generator itself, or one whose anchors are squares round its points."""
    if isinstance(generator, AnchorGenerator):
        return generator
    centers = [(generator.offset * x, generator.offset * y) for x, y in generator.strides]
    return AnchorGenerator(generator.strides, ratios=[1.0], scales=[POINT_SIDE], centers=centers)


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def build_pyramid(
    generator: AnchorGenerator, featmap_sizes: tuple[tuple[int, int], ...], device: torch.device
) -> Pyramid:
    """Batches come in few shapes, so the last few pyramids are kept."""
    if len(featmap_sizes) != generator.num_levels:
        raise ValueError(
            f"The head got {len(featmap_sizes)} maps, but has the strides {generator.strides}. "
            "Give it one stride for each output of the neck."
        )
    bboxes = torch.cat(generator.grid_priors(featmap_sizes, device=device))
    return Pyramid(bboxes, torch.stack(generator.base_anchors), generator.strides, featmap_sizes)


def valid_priors(pyramid: Pyramid, img_metas: Sequence[dict], allowed_border: int) -> Tensor | None:
    """Which priors (B, P) mmdet's anchor heads train on; None if all.

    Those are the priors whose cell is not in the batch's padding and, unless ``allowed_border``
    is negative, that reach no further than that past the image.
    """
    if allowed_border < 0 and all(_fills_batch(meta["pad_shape"], pyramid) for meta in img_metas):
        return None
    bboxes = pyramid.priors.bboxes
    pad_h, pad_w = bboxes.new_tensor([meta["pad_shape"][:2] for meta in img_metas]).T[..., None]
    cell_x, cell_y = pyramid.cell_corners
    is_valid_cell = (cell_x < pad_w) & (cell_y < pad_h)  # (B, cells)
    valid = is_valid_cell[..., None].expand(-1, -1, pyramid.num_base_priors).flatten(1)
    if allowed_border < 0:
        return valid
    flags = []
    for valid_flags, meta in zip(valid, img_metas, strict=True):
        img_shape = meta["img_shape"][:2]
        flags.append(anchor_inside_flags(bboxes, valid_flags, img_shape, allowed_border))
        if not flags[-1].any():
            raise ValueError(
                f"With allowed_border={allowed_border}, no anchor fits in an image of shape "
                f"{img_shape}. Set train_cfg.allowed_border=-1."
            )
    return torch.stack(flags)


def _fills_batch(pad_shape: Sequence[int], pyramid: Pyramid) -> bool:
    """Whether the last cell of every level begins within an image of this shape."""
    height, width = pad_shape[:2]
    return all(
        (grid.size[0] - 1) * grid.stride[0] < width and (grid.size[1] - 1) * grid.stride[1] < height
        for grid in pyramid.grids
    )
