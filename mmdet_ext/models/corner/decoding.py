"""How corners become boxes.

1. ``find_keypoints``: the best peaks of the heatmaps, moved by their offsets, are the corners.
   With the default grouping, each corner's centripetal shift gives the center that it points at.
2. ``find_pairs``: a top-left and a bottom-right corner of one class span a box, which the
   grouping's ``score_pairs`` scores or rejects. By default, both must point into its middle.
3. ``post_process``: rescaling, NMS and clipping.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from mmengine.structures import InstanceData
from torch import Tensor

from mmdet_ext.functional.corner.keypoints import (
    BR,
    CORNERS,
    CT,
    TL,
    Keypoints,
    RawKeypoints,
    find_peaks,
)
from mmdet_ext.functional.corner.matching import pair_corners
from mmdet_ext.functional.detections import Detections
from mmdet_ext.functional.devices import move_together
from mmdet_ext.models.corner.grouping import Grouping
from mmdet_ext.models.corner.outputs import KeypointOutputs, LevelOutputs
from mmdet_ext.models.corner.settings import DecodeConfig
from mmdet_ext.models.geometry import ImageGeometry
from mmdet_ext.models.nms import NO_LIMIT, keep_best
from mmdet_ext.ops.cells import cell_xy


def _topk_keypoints(
    outputs: KeypointOutputs, cfg: DecodeConfig, device: torch.device
) -> list[RawKeypoints]:
    """Each image's best keypoints of one kind, on ``device``."""
    peaks = find_peaks(outputs.heat_logits, cfg.corner_topk, cfg.local_maximum_kernel)
    preds = outputs.at(peaks.cell_inds.flatten())

    def by_image(values: Tensor) -> Tensor:
        """(B * K, D) to (B, D, K)."""
        return values.float().unflatten(0, peaks.cell_inds.shape).transpose(1, 2).contiguous()

    cells = torch.stack(cell_xy(peaks.cell_inds, outputs.heat_logits.shape), dim=1)
    map_points = cells + by_image(preds.offsets)
    if preds.grouping_preds is None:  # as for centers
        grouping_preds = map_points[:, :0]
    else:
        grouping_preds = by_image(preds.grouping_preds)
    fields = move_together([peaks.scores, peaks.labels, map_points, grouping_preds], device)
    return [RawKeypoints._make(of_image) for of_image in zip(*fields, strict=True)]


def find_keypoints(
    outputs: LevelOutputs,
    geometries: Sequence[ImageGeometry],
    grouping: Grouping,
    cfg: DecodeConfig,
) -> list[dict[str, Keypoints]]:
    """Each image's keypoints by kind, ready to be paired, on the device of its geometry."""
    device = geometries[0].stride.device
    batch_raw = {kind: _topk_keypoints(outputs[kind], cfg, device) for kind in outputs}
    images = []
    for img_ind, geometry in enumerate(geometries):
        keypoints: dict[str, Keypoints] = {}
        for kind in (CT, TL, BR):  # the centers first, since a grouping may need them
            if kind not in batch_raw:
                continue
            raw = batch_raw[kind][img_ind]
            descriptors = raw.grouping_preds
            if kind in CORNERS:
                descriptors = grouping.decode(raw, kind, geometry, keypoints.get(CT))
            points = geometry.points_to_pixels(raw.map_points)
            keypoints[kind] = Keypoints(raw.scores, raw.labels, points, descriptors)
        images.append(keypoints)
    return images


def find_pairs(
    keypoints: Mapping[str, Keypoints], grouping: Grouping, cfg: DecodeConfig, score_thr: float
) -> Detections:
    """One image's boxes that score above ``score_thr``, before NMS and best first."""
    score_pairs = partial(grouping.score_pairs, centers=keypoints.get(CT), cfg=cfg)
    return pair_corners(keypoints[TL], keypoints[BR], score_pairs, score_thr, cfg.max_pairs)


def post_process(
    pairs: Detections, geometry: ImageGeometry, cfg: DecodeConfig, rescale: bool, with_nms: bool
) -> InstanceData:
    """Rescale and suppress one image's boxes, then clip them to the image."""
    dets = pairs
    if rescale:
        dets = dets._replace(bboxes=geometry.bboxes_to_original(dets.bboxes))
    if with_nms:
        # To stock's corner head, max_per_img=0 also means no limit.
        dets = keep_best(dets, cfg.nms, cfg.max_per_img or NO_LIMIT, cfg.box_voting)
    bboxes, scores, labels = dets
    bboxes = bboxes.minimum(geometry.image_size(rescale).repeat(2))
    is_valid = scores > cfg.min_score  # soft-NMS has lowered some
    return InstanceData(bboxes=bboxes[is_valid], scores=scores[is_valid], labels=labels[is_valid])
