"""The losses of associative embedding (Newell et al., 2017), as CornerNet uses them."""

import torch
from torch import Tensor

from mmdet_ext.functional.batch import ragged_arange


def pull_and_push(top_left: Tensor, bottom_right: Tensor, image: Tensor) -> tuple[Tensor, Tensor]:
    """Pull each box's embeddings (G, D) together, and push an image's boxes 1 apart.

    Each is a mean within an image, summed over the images.
    """
    counts = image.bincount()
    company = counts[image]
    pull = ((top_left - bottom_right).square().sum(1) / (2 * company)).sum()

    earlier = torch.arange(len(image), device=image.device) - (counts.cumsum(0) - counts)[image]
    a, back = ragged_arange(earlier)  # each box with those before it in its image
    middle = (top_left + bottom_right) / 2
    distance = (middle.index_select(0, a) - middle.index_select(0, a - 1 - back)).norm(dim=1)
    push = ((1 - distance).relu() * 2 / (company * (company - 1))[a]).sum()
    return pull, push
