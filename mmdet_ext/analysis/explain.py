"""Which priors each training box gets, by a config's own rule and by those of the ATSS paper."""

import math
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import mmcv
import torch
from mmdet.models.task_modules import AnchorGenerator
from torch import Tensor

from mmdet_ext.functional.batch import BatchGT
from mmdet_ext.functional.boxes import box_area
from mmdet_ext.functional.dense.selection import (
    FCOS_RANGES,
    AdaptiveSelection,
    IoUSelection,
    Selection,
    SpatialScaleSelection,
)
from mmdet_ext.functional.dense.targets import Targets, assign_targets
from mmdet_ext.models.dense.core import DenseCore
from mmdet_ext.models.dense.priors import POINT_SIDE, build_pyramid

ATSS_CELLS = 9  # the paper's k
SIZE_LIMITS = (8, 16, 32, 96)  # between the size classes: the root of a box's area, in the input
PAD_DIVISOR = 32


class Rule(NamedTuple):
    selection: Selection
    anchors: AnchorGenerator
    in_gt_box: bool = False
    positive_for_every_box: bool = False


class Explanation(NamedTuple):
    """What each rule chooses in one image."""

    input_size: tuple[int, int]  # width, height
    gt: BatchGT  # in the input's pixels
    targets: dict[str, Targets]  # by the rule's name

    def num_positives(self) -> Tensor:
        """(rules, G)."""
        num_gts = len(self.gt.bboxes)
        gt_inds = [targets.positives.gt_inds for targets in self.targets.values()]
        return torch.stack([inds.bincount(minlength=num_gts) for inds in gt_inds])


def rules_of(head: DenseCore) -> dict[str, Rule]:
    """The head's own rule, and the paper's four on the head's levels."""
    anchors = head.prior_box_generator
    first_anchors = torch.stack(anchors.base_anchors)[:, 0]
    centers = ((first_anchors[:, :2] + first_anchors[:, 2:]) / 2).tolist()
    points = AnchorGenerator(anchors.strides, ratios=[1.0], scales=[POINT_SIDE], centers=centers)
    # FCOS's ranges end at 8 strides.
    limits = [POINT_SIDE * stride for stride, _ in anchors.strides[:-1]]
    ranges = list(pairwise([FCOS_RANGES[0][0], *limits, FCOS_RANGES[-1][1]]))
    return {
        "This config": Rule(head.selection, anchors, head.in_gt_box, head.positive_for_every_box),
        "ATSS": Rule(AdaptiveSelection(ATSS_CELLS * head.num_base_priors), anchors),
        "IoU thresholds": Rule(IoUSelection(0.5, 0.4, min_pos_iou=0), anchors),
        "Spatial and scale": Rule(SpatialScaleSelection(ranges), points),
        "Centre sampling": Rule(SpatialScaleSelection(ranges, centre_radius=1.5), points),
    }


def gt_of(data_info: Mapping[str, Any]) -> BatchGT:
    """The boxes of one image of a data set, without its crowds."""
    instances = [instance for instance in data_info["instances"] if not instance["ignore_flag"]]
    bboxes = torch.tensor([instance["bbox"] for instance in instances]).float().view(-1, 4)
    labels = torch.tensor([instance["bbox_label"] for instance in instances]).long()
    return BatchGT(bboxes, labels, img_inds=torch.zeros_like(labels))


def explain_image(
    data_info: Mapping[str, Any], rules: Mapping[str, Rule], pipeline: Iterable[Mapping]
) -> Explanation:
    """Apply each rule to one image of a data set, at the size that the test pipeline gives it."""
    original_size = (data_info["width"], data_info["height"])
    input_size = _resized(original_size, pipeline)
    scale = torch.tensor(input_size) / torch.tensor(original_size)
    gt = gt_of(data_info)
    gt = gt._replace(bboxes=gt.bboxes * scale.repeat(2))

    width, height = (PAD_DIVISOR * math.ceil(side / PAD_DIVISOR) for side in input_size)
    targets = {}
    for name, rule in rules.items():
        sizes = tuple(
            (math.ceil(height / y), math.ceil(width / x)) for x, y in rule.anchors.strides
        )
        targets[name] = assign_targets(
            rule.selection,
            build_pyramid(rule.anchors, sizes, torch.device("cpu")),
            gt,
            num_imgs=1,
            in_gt_box=rule.in_gt_box,
            positive_for_every_box=rule.positive_for_every_box,
        )
    return Explanation(input_size, gt, targets)


def by_size_class(bboxes: Tensor, num_positives: Tensor) -> dict[str, Tensor]:
    """Split the counts (rules, G) by the size of the boxes (G, 4). Empty classes are left out."""
    sizes = box_area(bboxes.T).sqrt()
    class_inds = torch.bucketize(sizes, torch.tensor(SIZE_LIMITS), right=True)
    titles = [f"{low} to {high}" for low, high in pairwise((0, *SIZE_LIMITS))]
    titles.append(f"from {SIZE_LIMITS[-1]}")
    classes = {title: num_positives[:, class_inds == index] for index, title in enumerate(titles)}
    classes["all"] = num_positives
    return {title: counts for title, counts in classes.items() if counts.numel()}


def _resized(size: tuple[int, int], pipeline: Iterable[Mapping]) -> tuple[int, int]:
    for step in pipeline:
        if step["type"] == "Resize" and step.get("scale"):
            scale = tuple(step["scale"])
            return mmcv.rescale_size(size, scale) if step.get("keep_ratio") else scale
    return size
