"""From an image's decoded boxes to its detections, as ``test_cfg`` asks."""

from collections.abc import Mapping
from typing import Any

from mmengine.structures import InstanceData

from mmdet_ext.functional.detections import Detections
from mmdet_ext.models.nms import suppress


def finish(
    found: Detections, meta: dict, cfg: Mapping[str, Any], clip: bool, rescale: bool, with_nms: bool
) -> InstanceData:
    boxes = found.bboxes
    if clip:
        height, width = meta["img_shape"][:2]
        boxes = boxes.clamp_min(0).minimum(boxes.new_tensor([width, height] * 2))
    if rescale:
        boxes = boxes * boxes.new_tensor([1 / scale for scale in meta["scale_factor"]] * 2)
    found = found._replace(bboxes=boxes)
    if (least := cfg.get("min_bbox_size", -1)) >= 0:
        x1, y1, x2, y2 = boxes.unbind(1)
        large = (x2 - x1).minimum(y2 - y1) > least
        found = found if large.all() else found.select(large)
    if with_nms:
        keep, scores = suppress(*found, cfg["nms"], cfg["max_per_img"])
        found = found.take(keep)._replace(scores=scores)
    return InstanceData(bboxes=found.bboxes, scores=found.scores, labels=found.labels)
