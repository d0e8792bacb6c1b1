"""From mmdet's containers to checked tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor

from mmdet_ext.functional.batch import BatchBoxes
from mmdet_ext.functional.detections import Detections


def as_boxes(given: Any, name: str) -> Tensor:
    """fp32 boxes (n, 4), from a tensor or one of mmdet's box types."""
    boxes = get_box_tensor(given)
    if boxes.shape[1:] != (4,):
        if boxes.numel() and (boxes.ndim != 2 or boxes.shape[1] < 4):
            raise ValueError(f"{name} must have shape (n, 4), but has {tuple(boxes.shape)}.")
        boxes = boxes[..., :4].reshape(-1, 4)
    return (boxes.detach() if boxes.requires_grad else boxes).float()


def as_detections(found: InstanceData) -> Detections:
    return Detections(found.bboxes, found.scores, found.labels)


def batch_truth(truths: Sequence[InstanceData], metas: Sequence[dict], classes: int) -> BatchBoxes:
    """A batch's boxes as one list. A bad box or label is refused, with the name of its image."""
    boxes = [as_boxes(truth.bboxes, "gt_instances.bboxes") for truth in truths]
    image = torch.repeat_interleave(torch.tensor([len(some) for some in boxes]))
    labels = torch.cat([truth.labels for truth in truths]).long()
    batch = BatchBoxes(torch.cat(boxes), labels, image.to(labels.device))
    bad = ~batch.boxes.isfinite().all(1) | (labels < 0) | (labels >= classes)
    if bad.any():
        first = batch.only(bad)
        box, label, index = first.boxes[0].tolist(), int(first.labels[0]), int(first.image[0])
        raise ValueError(
            f"{metas[index].get('img_path', f'Image {index} of the batch')} has the box {box} with "
            f"label {label}. Coordinates must be finite, and labels from 0 to {classes - 1}: "
            f"check the annotations, and that num_classes={classes} fits the data set."
        )
    return batch


def crowd_regions(ignored: Sequence[InstanceData | None] | None) -> list[Tensor]:
    """Each image's ignore regions; an empty list if the batch has none."""
    regions = [
        as_boxes(some.bboxes, "ignored_instances.bboxes") if some else torch.zeros(0, 4)
        for some in ignored or ()
    ]
    return regions if any(map(len, regions)) else []
