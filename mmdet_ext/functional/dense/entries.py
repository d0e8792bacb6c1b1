"""The entries of the class maps that become detections: each is a prior with one class."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mmdet_ext.functional.batch import mask_to_inds
from mmdet_ext.functional.dense.maps import concat_levels, flatten_level
from mmdet_ext.functional.devices import take

# The scores beyond which a sigmoid tells no logits apart.
MIN_SCORE = 1e-45
MAX_SCORE = 1 - 1e-16
MAX_FIXED_ENTRIES = 10_000  # of a level; a higher nms_pre is meant as no limit


class Entries(NamedTuple):
    """Each field is (M,)."""

    img_inds: Tensor
    prior_inds: Tensor
    labels: Tensor
    logits: Tensor

    def take(self, inds: Tensor) -> "Entries":
        return Entries._make(field.index_select(0, inds) for field in self)

    @classmethod
    def concat(cls, parts: Sequence["Entries"]) -> "Entries":
        return cls._make(torch.cat(field) for field in zip(*parts, strict=True))


def best_entries(
    cls_scores: Sequence[Tensor], num_base_priors: int, score_thr: float, nms_pre: int
) -> Entries:
    """Choose the best entries of each level of each image, as ``filter_scores_and_topk`` does.

    Args:
        cls_scores: The logits (B, A * C, H, W) of each level.
        num_base_priors: A.
        score_thr: An entry's sigmoid must be above this.
        nms_pre: The most entries of one level in one image. As in mmdet, -1 is not quite no limit:
            it drops the lowest entry.

    Returns:
        The entries of the whole batch.
    """
    score_thr = min(max(score_thr, MIN_SCORE), MAX_SCORE)
    logit_thr = math.log(score_thr / (1 - score_thr))
    if not cls_scores[0].is_cpu and 0 < nms_pre <= MAX_FIXED_ENTRIES:
        # A GPU sorts quickly, and would have to be waited for at each level's threshold.
        entries = top_entries(cls_scores, num_base_priors, nms_pre)
        return entries.take(mask_to_inds(entries.logits > logit_thr))

    parts = []
    level_start = 0
    for cls_score in cls_scores:
        logits = concat_levels([cls_score], num_base_priors)
        entries = _entries_above(logits, level_start, logit_thr, nms_pre)
        parts.append(_best_of_each_image(entries, nms_pre))
        level_start += num_base_priors * logits.shape[3]
    return Entries.concat(parts)


def top_entries(cls_scores: Sequence[Tensor], num_base_priors: int, nms_pre: int) -> Entries:
    """Exactly ``nms_pre`` entries of each level of each image, whatever they score.

    Those that fill up a small level have the logit -inf.
    """
    num_imgs = len(cls_scores[0])
    num_classes = int(cls_scores[0].shape[1]) // num_base_priors
    level_logits = []
    level_inds = []
    level_start = 0
    for cls_score in cls_scores:
        level = flatten_level(cls_score, num_classes).flatten(1)
        num_entries = level.shape[1]
        if torch.onnx.is_in_onnx_export() or num_entries < nms_pre:  # a graph takes any size
            level = F.pad(level, (0, nms_pre), value=-torch.inf)
        best = level.topk(nms_pre)
        level_logits.append(best.values)
        level_inds.append(best.indices + level_start)
        level_start = level_start + num_entries
    logits = torch.cat(level_logits, 1).float()  # (B, L * nms_pre)
    inds = torch.where(logits > -torch.inf, torch.cat(level_inds, 1), 0).flatten()
    img_inds = torch.arange(num_imgs, device=inds.device)[:, None].expand_as(logits).flatten()
    return Entries(img_inds, inds // num_classes, inds % num_classes, logits.flatten())


def _entries_above(logits: Tensor, level_start: int, logit_thr: float, nms_pre: int) -> Entries:
    """The entries of a level (B, A, C, cells) above a logit, less most of those past ``nms_pre``.

    The best ``nms_pre`` entries belong to the ``nms_pre`` priors with the best classes. So one
    maximum over the classes replaces the sigmoid, the mask and the sort of whole maps.
    """
    num_imgs, num_base_priors, num_classes, _ = logits.shape
    max_logits = (logits.amax(2) if num_classes > 1 else logits.squeeze(2)).float()
    img_inds, base_inds, cell_inds = (max_logits > logit_thr).nonzero().unbind(1)
    row_thr: Tensor | float = logit_thr
    if num_classes > 1 and nms_pre > 0 and len(img_inds) > num_imgs * nms_pre:
        kth = max_logits.flatten(1).topk(nms_pre, sorted=False).values.amin(1, keepdim=True)
        img_thr = kth.nextafter(torch.full_like(kth, -math.inf)).clamp_min_(logit_thr)  # (B, 1)
        img_inds, base_inds, cell_inds = (max_logits > img_thr[..., None]).nonzero().unbind(1)
        row_thr = img_thr.index_select(0, img_inds)

    rows = logits[img_inds, base_inds, :, cell_inds].float()  # (priors, C)
    prior_inds = base_inds.add(cell_inds, alpha=num_base_priors).add_(level_start)
    if num_classes == 1:
        return Entries(img_inds, prior_inds, torch.zeros_like(prior_inds), rows.view(-1))
    flat_inds = mask_to_inds(rows > row_thr)
    row_inds = flat_inds.div(num_classes, rounding_mode="trunc")
    labels = flat_inds.sub(row_inds, alpha=num_classes)
    return Entries(
        take(img_inds, row_inds), take(prior_inds, row_inds), labels, take(rows, flat_inds)
    )


def _best_of_each_image(entries: Entries, nms_pre: int) -> Entries:
    if len(entries.logits) <= nms_pre:
        return entries
    counts = entries.img_inds.bincount(minlength=1).tolist()
    if max(counts) <= nms_pre:
        return entries
    kept = []
    start = 0
    for logits in entries.logits.split(counts):
        num_kept = min(len(logits), nms_pre) if nms_pre >= 0 else max(len(logits) + nms_pre, 0)
        kept.append(logits.topk(num_kept, sorted=False).indices + start)
        start += len(logits)
    return entries.take(torch.cat(kept))
