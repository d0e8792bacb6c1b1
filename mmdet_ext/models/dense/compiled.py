"""The dense heads under ``torch.compile``. This module is imported only then.

The assignment is never traced: its steps depend on the boxes, and its tables on the size of the
input. Where the graph may break, as under a config's ``compile=True``, it runs between two graphs.
Under ``fullgraph=True`` it is one operator of the graph, whose lists have an unknown length.
"""

from collections import UserDict
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

import torch
from mmdet.models import SingleStageDetector
from mmdet.utils import InstanceList, OptInstanceList
from mmengine.structures import InstanceData
from torch import Tensor

from mmdet_ext.functional.dense.pyramid import PyramidShape
from mmdet_ext.functional.dense.targets import Positives, Targets
from mmdet_ext.models.dense.core import DenseCore
from mmdet_ext.models.unpack import as_bboxes

# An operator takes only tensors and numbers, so it finds its head by the head's id.
_HEADS: WeakValueDictionary[int, DenseCore] = WeakValueDictionary()
SHAPE_KEYS = ("img_shape", "pad_shape")  # all that an assignment reads of an image's meta


def compile_detector(detector: SingleStageDetector, options: Mapping[str, Any]) -> None:
    """Compile the backbone, the neck, the head's layers and a dense head's losses, in place.

    Args:
        detector: Any single-stage one.
        options: The keywords of ``torch.compile``.
    """
    head = detector.bbox_head
    for part in (detector.backbone, getattr(detector, "neck", None), head):
        if part is not None:
            part.compile(**options)
    if not isinstance(head, DenseCore) or head.uncovered():
        return
    compiled_loss = torch.compile(head.loss_by_feat, **options)

    def loss_by_feat(*arguments: Any) -> Any:
        *outs_and_gt, img_metas, ignored = arguments
        # Of a plain dict, torch would note which values are None, and compile each pattern.
        return compiled_loss(*outs_and_gt, [UserDict(meta) for meta in img_metas], ignored)

    head.loss_by_feat = loss_by_feat


def assign_untraced(
    head: DenseCore,
    cls_scores: Sequence[Tensor],
    batch_gt_instances: InstanceList,
    batch_img_metas: Sequence[dict],
    batch_gt_instances_ignore: OptInstanceList,
) -> Targets:
    """``DenseCore.assign`` within a compiled function."""
    if not _takes_unknown_lengths():
        return _between_graphs(
            head, cls_scores, batch_gt_instances, batch_img_metas, batch_gt_instances_ignore
        )
    _remember(head)
    no_regions = cls_scores[0].new_zeros(0, 4)
    is_sampled, *fields = _assign(
        id(head),
        [cls_score.detach() for cls_score in cls_scores],
        [as_bboxes(gt.bboxes, "gt_instances.bboxes") for gt in batch_gt_instances],
        [gt.labels for gt in batch_gt_instances],
        [
            as_bboxes(getattr(ignored, "bboxes", no_regions), "ignored_instances.bboxes")
            for ignored in batch_gt_instances_ignore or ()
        ],
        [side for meta in batch_img_metas for key in SHAPE_KEYS for side in _shape(meta, key)],
    )
    pyramid: Any = _pyramid_shape(head, cls_scores)
    return Targets(pyramid, Positives(*fields), is_sampled)


def _shape(img_meta: dict, key: str) -> Sequence[int]:
    return img_meta.get(key, (0, 0))[:2]  # FCOS reads none


def _pyramid_shape(head: DenseCore, cls_scores: Sequence[Tensor]) -> PyramidShape:
    featmap_sizes = [cls_score.shape[2:] for cls_score in cls_scores]
    return PyramidShape(featmap_sizes, head.num_base_priors, cls_scores[0].device)


@torch.compiler.assume_constant_result
def _takes_unknown_lengths() -> bool:
    fake_mode: Any = torch._guards.TracingContext.get().fake_mode
    return fake_mode.shape_env.allow_dynamic_output_shape_ops


@torch.compiler.assume_constant_result
def _remember(head: DenseCore) -> None:
    _HEADS[id(head)] = head


@torch.compiler.disable
def _between_graphs(head: DenseCore, *arguments: Any) -> Targets:
    return head.assign_eagerly(*arguments)


@torch.library.custom_op("mmdet_ext::assign", mutates_args=())
def _assign(
    head_id: int,
    cls_scores: list[Tensor],
    gt_bboxes: list[Tensor],
    gt_labels: list[Tensor],
    ignore_bboxes: list[Tensor],
    img_shapes: list[int],
) -> list[Tensor]:
    """``is_sampled``, then the fields of the positives."""
    gt_instances = [
        InstanceData(bboxes=bboxes, labels=labels)
        for bboxes, labels in zip(gt_bboxes, gt_labels, strict=True)
    ]
    ignored = [InstanceData(bboxes=bboxes) for bboxes in ignore_bboxes]
    shapes = torch.tensor(img_shapes).view(-1, len(SHAPE_KEYS), 2).tolist()
    img_metas = [dict(zip(SHAPE_KEYS, of_image, strict=True)) for of_image in shapes]
    targets = _HEADS[head_id].assign_eagerly(cls_scores, gt_instances, img_metas, ignored)
    return [targets.is_sampled, *targets.positives]


@_assign.register_fake
def _shapes_of_assign(
    head_id: int, cls_scores: list[Tensor], *ground_truth: list[Tensor] | list[int]
) -> list[Tensor]:
    num_pos = torch.library.get_ctx().new_dynamic_size()
    like = cls_scores[0]

    def inds() -> Tensor:
        return like.new_empty(num_pos, dtype=torch.long)

    def values(*width: int) -> Tensor:
        return like.new_empty((num_pos, *width), dtype=torch.float)

    positives = Positives(
        img_inds=inds(),
        prior_inds=inds(),
        level_inds=inds(),
        prior_bboxes=values(4),
        strides=values(2),
        gt_inds=inds(),
        gt_bboxes=values(4),
        labels=inds(),
        centerness=values(),
    )
    num_priors = _pyramid_shape(_HEADS[head_id], cls_scores).num_priors
    return [like.new_empty((like.shape[0], num_priors), dtype=torch.bool), *positives]
