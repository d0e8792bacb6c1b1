"""A head whose class score learns the IoU of its own box, in place of a centerness branch."""

import torch
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox_overlaps
from mmdet.utils import reduce_mean

from mmdet_ext.functional.dense.maps import flatten_level
from mmdet_ext.models import ATSSHead
from mmdet_ext.models.dense.losses import positives_loss, sampler_avg_factor


@MODELS.register_module()
class SoftIoUHead(ATSSHead):
    """Takes ATSSHead's arguments. Give it a ``QualityFocalLoss`` as its ``loss_cls``."""

    def __init__(self, num_classes, in_channels, **kwargs):
        super().__init__(num_classes, in_channels, loss_centerness=None, **kwargs)

    def loss_by_feat(
        self,
        cls_scores,
        bbox_preds,
        centernesses,
        batch_gt_instances,
        batch_img_metas,
        batch_gt_instances_ignore=None,
    ):
        # The M positives of the whole batch, by the assigner of the config.
        targets = self.assign(
            cls_scores, batch_gt_instances, batch_img_metas, batch_gt_instances_ignore
        )
        pos = targets.positives
        pred_bboxes, gt_bboxes = self.regress_positives(bbox_preds, targets)  # each (M, 4)
        ious = bbox_overlaps(pred_bboxes.detach(), gt_bboxes, is_aligned=True)

        # A label and a soft target for each prior, (B, P).
        labels = torch.full_like(targets.is_sampled, self.num_classes, dtype=torch.long)
        labels[pos.img_inds, pos.prior_inds] = pos.labels
        soft_targets = torch.zeros_like(targets.is_sampled, dtype=torch.float)
        soft_targets[pos.img_inds, pos.prior_inds] = ious

        levels = [flatten_level(cls_score, self.cls_out_channels) for cls_score in cls_scores]
        logits = torch.cat(levels, 1).flatten(0, 1).float()
        avg_factor = reduce_mean(sampler_avg_factor(targets))
        loss_cls = self.loss_cls(
            logits,
            (labels.flatten(), soft_targets.flatten()),
            weight=targets.is_sampled.flatten().float(),
            avg_factor=avg_factor,
        )
        loss_bbox = positives_loss(self.loss_bbox, pred_bboxes, gt_bboxes, targets)  # (L,)
        return dict(loss_cls=loss_cls, loss_bbox=loss_bbox.sum() / avg_factor)
