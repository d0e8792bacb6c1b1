"""CornerNet's losses of associative embedding (Newell et al., 2017)."""

import torch
from torch import Tensor

from mmdet_ext.functional.batch import ragged_arange

PUSH_MARGIN = 1


def pull_and_push(tl_embs: Tensor, br_embs: Tensor, img_inds: Tensor) -> tuple[Tensor, Tensor]:
    """Pull each box's two embeddings together, and push those of an image's boxes apart.

    Args:
        tl_embs: (G, D), at each ground-truth box's top-left corner.
        br_embs: (G, D), at its bottom-right corner.
        img_inds: (G,), in ascending order.

    Returns:
        The pull and the push loss. Each is a mean within an image, summed over the images.
    """
    gts_per_img = img_inds.bincount()
    num_gts = gts_per_img[img_inds]  # in each box's image
    pull_loss = ((tl_embs - br_embs).square().sum(1) / (2 * num_gts)).sum()

    # Pair each box with those before it in its image.
    img_starts = gts_per_img.cumsum(0) - gts_per_img
    num_earlier = torch.arange(len(img_inds), device=img_inds.device) - img_starts[img_inds]
    gt_inds, steps_back = ragged_arange(num_earlier)
    other_inds = gt_inds - 1 - steps_back

    box_embs = (tl_embs + br_embs) / 2
    differences = box_embs.index_select(0, gt_inds) - box_embs.index_select(0, other_inds)
    num_pairs = num_gts * (num_gts - 1) / 2
    push_loss = ((PUSH_MARGIN - differences.norm(dim=1)).relu() / num_pairs[gt_inds]).sum()
    return pull_loss, push_loss
