"""From a batch's keypoint maps to each image's corners and detections."""

from collections.abc import Mapping, Sequence

import torch
from mmengine.structures import InstanceData
from torch import Tensor

from mmdet_ext.functional.corner.matching import Corners, find_peaks, pair_corners
from mmdet_ext.functional.detections import Detections
from mmdet_ext.models.corner.grouping import Grouping
from mmdet_ext.models.corner.layers import SIGNS, KeypointMaps
from mmdet_ext.models.corner.settings import Decoding
from mmdet_ext.models.frame import Frame
from mmdet_ext.models.nms import suppress
from mmdet_ext.ops.cells import locate


def _best_keypoints(maps: KeypointMaps, settings: Decoding) -> list[Corners]:
    """Each image's best keypoints, with places in cells and codes as predicted."""
    peaks = find_peaks(maps.heat, settings.corner_topk, settings.local_maximum_kernel)
    read = maps.read(peaks.cell.flatten())
    offset, code = (
        rows.float().unflatten(0, peaks.cell.shape).transpose(1, 2).contiguous()
        for rows in (read.offset, read.offset[:, :0] if read.code is None else read.code)
    )
    place = torch.stack(locate(peaks.cell, maps.heat.shape), 1) + offset
    return [Corners(*image) for image in zip(peaks.score, peaks.label, place, code, strict=True)]


def find_corners(
    maps: Mapping[str, KeypointMaps],
    frames: Sequence[Frame],
    grouping: Grouping,
    settings: Decoding,
) -> list[dict[str, Corners]]:
    """Each image's keypoints by kind, in pixels of the resized image."""
    best = {kind: _best_keypoints(some, settings) for kind, some in maps.items()}
    images = []
    for index, frame in enumerate(frames):
        raw = {kind: best[kind][index] for kind in best}
        found = {kind: c._replace(place=frame.to_pixels(c.place)) for kind, c in raw.items()}
        for kind in ("tl", "br"):
            code = grouping.decode(raw[kind], SIGNS[kind], frame, found.get("ct"))
            found[kind] = found[kind]._replace(code=code)
        images.append(found)
    return images


def find_pairs(
    corners: Mapping[str, Corners], grouping: Grouping, settings: Decoding
) -> Detections:
    """One image's boxes before NMS, best first."""

    def judge(first: Corners, second: Corners) -> tuple[Tensor, Tensor]:
        accepted, score = grouping.judge(first, second, corners.get("ct"), settings)
        return accepted & (score > settings.least_score), score

    return pair_corners(corners["tl"], corners["br"], judge, settings.max_pairs)


def finish(
    pairs: Detections, frame: Frame, settings: Decoding, rescale: bool, with_nms: bool
) -> InstanceData:
    """Rescale and suppress, then clip to the image."""
    boxes, scores, labels = pairs
    if rescale:
        boxes = boxes / frame.scale.repeat(2)
    if with_nms:
        keep, scores = suppress(boxes, scores, labels, settings.nms, settings.max_per_img or -1)
        boxes, labels = boxes[keep], labels[keep]
    boxes = boxes.minimum((frame.size if rescale else frame.size * frame.scale).repeat(2))
    shown = scores > settings.least_score
    return InstanceData(bboxes=boxes[shown], scores=scores[shown], labels=labels[shown])
