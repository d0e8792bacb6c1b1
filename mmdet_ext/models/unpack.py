"""From mmdet's containers to checked tensors."""

from collections.abc import Sequence

import torch
from mmdet.structures.bbox import BaseBoxes, get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor

from mmdet_ext.functional.batch import BatchGT
from mmdet_ext.functional.detections import Detections
from mmdet_ext.functional.devices import HOST, move_together


def as_bboxes(boxes: Tensor | BaseBoxes, name: str) -> Tensor:
    """Detached fp32 boxes (n, 4). ``name`` is for the error message."""
    bboxes = get_box_tensor(boxes)
    if bboxes.shape[1:] != (4,):
        if bboxes.numel() and (bboxes.ndim != 2 or bboxes.shape[1] < 4):
            raise ValueError(f"{name} must have shape (n, 4), but has {tuple(bboxes.shape)}.")
        bboxes = bboxes[..., :4].reshape(-1, 4)
    if bboxes.requires_grad:
        bboxes = bboxes.detach()
    return bboxes.float()


def as_detections(instances: InstanceData) -> Detections:
    return Detections(instances.bboxes, instances.scores, instances.labels)


def move_results(results_list: list[InstanceData], device: torch.device) -> list[InstanceData]:
    """Each image's detections on ``device``, to which those of the whole batch go in one copy."""
    if all(results.bboxes.device == device for results in results_list):
        return results_list
    counts = [len(results) for results in results_list]
    fields = move_together(as_detections(InstanceData.cat(results_list)), device)
    images = zip(*(field.split(counts) for field in fields), strict=True)
    return [
        InstanceData(bboxes=bboxes, scores=scores, labels=labels)
        for bboxes, scores, labels in images
    ]


def concat_gt(
    batch_gt_instances: Sequence[InstanceData], batch_img_metas: Sequence[dict], num_classes: int
) -> BatchGT:
    """A batch's boxes as one list on the host. A bad box or label is refused, naming its image."""
    bboxes = [as_bboxes(gt.bboxes, "gt_instances.bboxes") for gt in batch_gt_instances]
    labels = torch.cat([gt.labels for gt in batch_gt_instances]).long()
    img_inds = torch.repeat_interleave(torch.tensor([len(of_image) for of_image in bboxes]))
    all_bboxes, labels = move_together([torch.cat(bboxes), labels], HOST)
    gt = BatchGT(all_bboxes, labels, img_inds)

    is_finite = gt.bboxes.abs().amax(1) < torch.inf
    is_good = is_finite & (labels.clamp(0, num_classes - 1) == labels)
    if not is_good.all():
        bad = gt.select(~is_good)
        img_ind = int(bad.img_inds[0])
        image = batch_img_metas[img_ind].get("img_path", f"Image {img_ind} of the batch")
        raise ValueError(
            f"{image} has the box {bad.bboxes[0].tolist()} with label {int(bad.labels[0])}. "
            f"Coordinates must be finite, and labels from 0 to {num_classes - 1}: "
            f"check the annotations, and that num_classes={num_classes} fits the data set."
        )
    return gt


def ignore_regions(batch_gt_instances_ignore: Sequence[InstanceData | None] | None) -> list[Tensor]:
    """Each image's ignore regions (r, 4); an empty list if the batch has none."""
    regions = [
        as_bboxes(ignored.bboxes, "ignored_instances.bboxes") if ignored else torch.zeros(0, 4)
        for ignored in batch_gt_instances_ignore or ()
    ]
    return regions if any(len(of_image) for of_image in regions) else []
