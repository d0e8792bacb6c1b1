"""The detector round a corner head, with CentripetalNet's instance mask head if asked for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from mmdet.models import detectors as stock
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample, SampleList
from mmengine.structures import InstanceData
from torch import Tensor

from mmdet_ext.functional.detections import Detections
from mmdet_ext.functional.masks import align_rois, mask_targets, paste_masks, sample_rois
from mmdet_ext.models.channels_last import as_channels_last
from mmdet_ext.models.corner.head import CentripetalHead
from mmdet_ext.models.fast_layers import set_fast_layers
from mmdet_ext.models.geometry import ImageGeometry
from mmdet_ext.models.unpack import as_bboxes
from mmdet_ext.registry import replaces_stock

Config = Mapping[str, Any]
ROIS_AT_ONCE = 128  # in prediction


@replaces_stock(MODELS)
class CornerNet(stock.CornerNet):
    """mmdet's ``CornerNet``, with an optional mask head on the map that predicts the corners.

    Args:
        backbone: As in stock.
        neck: As in stock; None under an hourglass.
        bbox_head: As in stock.
        train_cfg: For the mask head: the best ``mask_proposals`` (100) boxes before NMS are
            proposals if they have an IoU of ``mask_min_iou`` (0.5) with a ground-truth box. Of
            those and the ground-truth boxes, an image trains on ``mask_regions`` (64). For
            the proposals, ``mask_corner_topk`` takes the place of ``test_cfg.corner_topk``.
        test_cfg: The head's, and ``mask_thr_binary`` (0.5) for the mask head.
        data_preprocessor: As in stock.
        init_cfg: As in stock.
        mask_head: The config of an ``FCNMaskHead``. It needs our ``CentripetalHead``.
        fast_layers: On a CPU, use Winograd's convolution, folded norms and channels-last maps.
    """

    def __init__(
        self,
        backbone: Config,
        neck: Config | None,
        bbox_head: Config,
        train_cfg: Config | None = None,
        test_cfg: Config | None = None,
        data_preprocessor: Config | None = None,
        init_cfg: Config | list[Config] | None = None,
        *,
        mask_head: Config | None = None,
        fast_layers: bool = True,
    ) -> None:
        super().__init__(
            backbone=backbone,
            neck=neck,
            bbox_head=bbox_head,
            train_cfg=train_cfg,
            test_cfg=test_cfg,
            data_preprocessor=data_preprocessor,
            init_cfg=init_cfg,
        )
        self.mask_head: Any = MODELS.build(mask_head) if mask_head else None
        if self.mask_head is not None:
            self._check_mask_head()
        self.fast_layers = fast_layers
        set_fast_layers(self, fast_layers)

    def _check_mask_head(self) -> None:
        if not isinstance(self.bbox_head, CentripetalHead):
            raise ValueError(
                f"mask_head needs a CentripetalHead, not {type(self.bbox_head).__name__}."
            )
        mask_classes = self.mask_head.num_classes
        bbox_classes = self.bbox_head.num_classes
        if mask_classes != bbox_classes and not self.mask_head.class_agnostic:
            raise ValueError(
                f"mask_head has {mask_classes} classes, but bbox_head has {bbox_classes}."
            )

    def extract_feat(self, batch_inputs: Tensor) -> Sequence[Tensor]:
        """Run the backbone and the neck.

        Args:
            batch_inputs: (B, 3, H, W).

        Returns:
            Their maps. These are channels-last if every layer is known to take that.
        """
        has_our_head = isinstance(self.bbox_head, CentripetalHead)
        if self.fast_layers and has_our_head:
            batch_inputs = as_channels_last(batch_inputs, self)
        return super().extract_feat(batch_inputs)

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict[str, Any]:
        """The losses of a batch.

        Args:
            batch_inputs: (B, 3, H, W).
            batch_data_samples: Each image's ground truth, with ``masks`` for a mask head.

        Returns:
            The corner head's losses, and ``loss_mask`` if there is a mask head.
        """
        if self.mask_head is None:
            return super().loss(batch_inputs, batch_data_samples)
        feats = self.extract_feat(batch_inputs)
        corner_topk = (self.train_cfg or {}).get("mask_corner_topk")
        losses, proposals = self.bbox_head.loss_and_proposals(
            feats, batch_data_samples, corner_topk
        )
        loss_mask = self._mask_loss(self._mask_feat(feats), proposals, batch_data_samples)
        return losses | dict(loss_mask=loss_mask)

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: SampleList, rescale: bool = True
    ) -> SampleList:
        """The detections of a batch.

        Args:
            batch_inputs: (B, 3, H, W).
            batch_data_samples: Each image's meta information.
            rescale: Whether results are in pixels of the original image, not of the resized one.

        Returns:
            The samples, with ``pred_instances``: ``bboxes`` (M, 4), ``scores`` (M,), ``labels``
            (M,) and, if there is a mask head, boolean ``masks`` (M, height, width).
        """
        feats = self.extract_feat(batch_inputs)
        results_list = self.bbox_head.predict(feats, batch_data_samples, rescale=rescale)
        if self.mask_head is not None:
            images = zip(
                self._mask_feat(feats).split(1), batch_data_samples, results_list, strict=True
            )
            for feat, sample, results in images:
                results.masks = self._predict_masks(feat, sample, results, rescale)
        return self.add_pred_to_datasample(batch_data_samples, results_list)

    def _mask_feat(self, feats: Sequence[Tensor]) -> Tensor:
        """The map that the corner head's last level reads, in the default memory layout."""
        return feats[self.bbox_head.num_feat_levels - 1].float().contiguous()

    def _mask_logits(self, feat: Tensor, rois: list[Tensor], labels: Tensor) -> Tensor:
        """The logits (M, S, S) of each RoI's own class. RoIs are in cells, image by image."""
        roi_feats = align_rois(feat, rois, self.mask_head.roi_feat_size)
        logits = self.mask_head(roi_feats)
        if self.mask_head.class_agnostic:
            return logits[:, 0].float()
        return logits[torch.arange(len(labels), device=labels.device), labels].float()

    def _mask_loss(
        self, feat: Tensor, batch_proposals: list[Detections], batch_data_samples: SampleList
    ) -> Tensor:
        cfg = self.train_cfg or {}
        batch_rois = []
        batch_gt_inds = []
        rois_in_cells = []
        labels = []
        for proposals, sample in zip(batch_proposals, batch_data_samples, strict=True):
            rois, gt_inds = sample_rois(
                proposals.bboxes[: cfg.get("mask_proposals", 100)].to(feat.device),
                as_bboxes(sample.gt_instances.bboxes, "gt_instances.bboxes"),
                min_iou=cfg.get("mask_min_iou", 0.5),
                max_rois=cfg.get("mask_regions", 64),
            )
            geometry = ImageGeometry.from_meta(sample.metainfo, feat)
            batch_rois.append(rois)
            batch_gt_inds.append(gt_inds)
            rois_in_cells.append(geometry.bboxes_to_cells(rois))
            labels.append(sample.gt_instances.labels[gt_inds])
        logits = self._mask_logits(feat, rois_in_cells, torch.cat(labels))

        images = zip(batch_data_samples, batch_gt_inds, batch_rois, strict=True)
        targets = [
            mask_targets(_gt_masks(sample), gt_inds, rois, logits.shape[-1])
            for sample, gt_inds, rois in images
        ]
        if len(logits) == 0:  # every parameter still needs a gradient
            return logits.sum()
        # loss_mask picks a channel by the label, and the one channel left is the right one.
        channel_inds = logits.new_zeros(len(logits), dtype=torch.long)
        return self.mask_head.loss_mask(logits[:, None], torch.cat(targets), channel_inds)

    @torch.no_grad()
    def _predict_masks(
        self, feat: Tensor, sample: DetDataSample, results: InstanceData, rescale: bool
    ) -> Tensor:
        geometry = ImageGeometry.from_meta(sample.metainfo, feat)
        bboxes = results.bboxes
        if rescale:  # back to the resized image
            bboxes = bboxes * geometry.scale_factor.repeat(2)
        roi_chunks = geometry.bboxes_to_cells(bboxes).split(ROIS_AT_ONCE)
        label_chunks = results.labels.split(ROIS_AT_ONCE)
        logits = [
            self._mask_logits(feat, [rois], labels)
            for rois, labels in zip(roi_chunks, label_chunks, strict=True)
        ]
        width, height = geometry.image_size(rescale).round().int().tolist()
        threshold = (self.test_cfg or {}).get("mask_thr_binary", 0.5)
        return paste_masks(torch.cat(logits).sigmoid(), results.bboxes, (height, width), threshold)


def _gt_masks(sample: DetDataSample) -> np.ndarray:
    if "masks" not in sample.gt_instances:
        raise ValueError(
            f"{sample.get('img_path', 'An image')} came without masks, which mask_head trains on. "
            "Set with_mask=True in the training pipeline's LoadAnnotations."
        )
    return sample.gt_instances.masks.to_ndarray()
