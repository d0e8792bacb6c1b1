"""From chosen entries of the class maps to detections. Prediction and the ONNX graph share it."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmengine.structures import InstanceData
from torch import Tensor

from mmdet_ext.functional.dense.entries import Entries
from mmdet_ext.functional.dense.maps import read_priors
from mmdet_ext.functional.dense.regression import Regression
from mmdet_ext.functional.detections import Detections
from mmdet_ext.models.nms import keep_best


def decode_entries(
    entries: Entries,
    priors: Tensor,
    num_base_priors: int,
    regression: Regression,
    bbox_preds: Sequence[Tensor],
    score_factors: Sequence[Tensor] | None,
) -> Detections:
    """The box and the score of each entry, from the priors (P, 4) and the maps of each level."""
    img_inds = entries.img_inds
    prior_inds = entries.prior_inds
    preds = read_priors(bbox_preds, num_base_priors, img_inds, prior_inds)
    bboxes = regression.decode(priors.index_select(0, prior_inds), preds)
    scores = entries.logits.sigmoid()
    if score_factors is not None:
        factors = read_priors(score_factors, num_base_priors, img_inds, prior_inds)
        scores = scores * factors[:, 0].sigmoid()
    return Detections(bboxes, scores, entries.labels)


def clip_bboxes(bboxes: Tensor, limits: Tensor) -> Tensor:
    """Clip to an image, given as ``limits`` (width, height, width, height)."""
    return bboxes.clamp_min(0).minimum(limits)


def is_large_enough(bboxes: Tensor, min_bbox_size: float) -> Tensor:
    x1, y1, x2, y2 = bboxes.unbind(1)
    return (x2 - x1).minimum(y2 - y1) > min_bbox_size


def post_process(
    dets: Detections,
    img_meta: Mapping[str, Any],
    cfg: Mapping[str, Any],
    clip_border: bool,
    rescale: bool,
    with_nms: bool,
) -> InstanceData:
    """Clip, rescale, filter and suppress one image's detections, in mmdet's order; then vote."""
    bboxes = dets.bboxes
    if clip_border:
        height, width = img_meta["img_shape"][:2]
        bboxes = clip_bboxes(bboxes, bboxes.new_tensor([width, height] * 2))
    if rescale:
        x_scale, y_scale = img_meta.get("scale_factor", (1, 1))  # none if it was not resized
        bboxes = bboxes * bboxes.new_tensor([1 / x_scale, 1 / y_scale] * 2)
    dets = dets._replace(bboxes=bboxes)

    if cfg.get("min_bbox_size", -1) >= 0:
        is_large = is_large_enough(bboxes, cfg["min_bbox_size"])
        if not is_large.all():
            dets = dets.select(is_large)
    if with_nms:
        dets = keep_best(dets, cfg["nms"], cfg["max_per_img"], cfg.get("box_voting", False))
    return InstanceData(bboxes=dets.bboxes, scores=dets.scores, labels=dets.labels)
