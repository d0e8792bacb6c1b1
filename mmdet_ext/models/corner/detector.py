"""The detector round a corner head, with CentripetalNet's instance mask head if asked for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from mmdet.models import detectors as stock
from mmdet.models.utils import unpack_gt_instances
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample, SampleList
from mmengine.structures import InstanceData
from torch import Tensor
from torchvision.ops import roi_align

from mmdet_ext.functional.masks import choose_regions, mask_targets, paste_masks
from mmdet_ext.models.channels_last import suits_channels_last
from mmdet_ext.models.corner.head import CentripetalHead
from mmdet_ext.models.frame import Frame
from mmdet_ext.models.unpack import as_bboxes
from mmdet_ext.ops.conv import SLOW_WEIGHT_GRADIENT
from mmdet_ext.registry import replaces_stock

REGIONS_AT_ONCE = 128  # in prediction


@replaces_stock(MODELS)
class CornerNet(stock.CornerNet):
    """Takes stock's arguments, and ``mask_head``: the config of an ``FCNMaskHead``.

    Its settings are ``mask_proposals``, ``mask_min_iou`` and ``mask_regions`` in ``train_cfg``,
    and ``mask_thr_binary`` in ``test_cfg``; see docs/centripetalnet.md.
    """

    def __init__(
        self, *args: Any, mask_head: Mapping[str, Any] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.channels_last = isinstance(self.bbox_head, CentripetalHead) and suits_channels_last(
            self
        )
        self.mask_head = MODELS.build(mask_head) if mask_head else None
        if self.mask_head is None:
            return
        if not isinstance(self.bbox_head, CentripetalHead):
            raise ValueError(
                f"mask_head needs a CentripetalHead, not {type(self.bbox_head).__name__}."
            )
        classes = self.mask_head.num_classes, self.bbox_head.num_classes
        if classes[0] != classes[1] and not self.mask_head.class_agnostic:
            raise ValueError(f"mask_head has {classes[0]} classes, but bbox_head has {classes[1]}.")

    def extract_feat(self, batch_inputs: Tensor) -> Sequence[Tensor]:
        slow = self.training and SLOW_WEIGHT_GRADIENT and batch_inputs.is_cpu
        if self.channels_last and not slow:  # the layout carries through the backbone
            batch_inputs = batch_inputs.contiguous(memory_format=torch.channels_last)
        return super().extract_feat(batch_inputs)

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict[str, Any]:
        if self.mask_head is None:
            return super().loss(batch_inputs, batch_data_samples)
        feats, head, cfg = self.extract_feat(batch_inputs), self.bbox_head, self.train_cfg or {}
        truths, ignored, metas = unpack_gt_instances(batch_data_samples)
        stacks = [head.keypoint_maps(feats, stack) for stack in range(head.num_feat_levels)]
        losses = head.losses(stacks, truths, metas, ignored)
        with torch.no_grad():
            found = head.pairs(stacks[-1], metas)

        regions, labels, sources = [], [], []
        for sample, truth, (pairs, _) in zip(batch_data_samples, truths, found, strict=True):
            chosen, matched = choose_regions(
                pairs.bboxes[: cfg.get("mask_proposals", 100)],
                as_bboxes(truth.bboxes, "gt_instances.bboxes"),
                cfg.get("mask_min_iou", 0.5),
                cfg.get("mask_regions", 64),
            )
            regions.append(chosen)
            labels.append(truth.labels[matched])
            sources.append((_bitmaps(sample), matched, chosen))
        on_map = [frame.to_cells(some) for some, (_, frame) in zip(regions, found, strict=True)]
        logits = self._mask_logits(self._last_map(feats), on_map, torch.cat(labels))
        if not len(logits):
            return losses | dict(loss_mask=logits.sum())
        targets = torch.cat([mask_targets(*source, logits.shape[-1]) for source in sources])
        first = torch.zeros(len(logits), dtype=torch.long, device=logits.device)
        return losses | dict(loss_mask=self.mask_head.loss_mask(logits[:, None], targets, first))

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: SampleList, rescale: bool = True
    ) -> SampleList:
        feats = self.extract_feat(batch_inputs)
        results = self.bbox_head.predict(feats, batch_data_samples, rescale=rescale)
        if self.mask_head is not None:
            maps = self._last_map(feats).split(1)
            for feat, sample, found in zip(maps, batch_data_samples, results, strict=True):
                found.masks = self._masks(feat, Frame.read(sample.metainfo, feat), found, rescale)
        return self.add_pred_to_datasample(batch_data_samples, results)

    def _last_map(self, feats: Sequence[Tensor]) -> Tensor:
        return feats[self.bbox_head.num_feat_levels - 1].float().contiguous()

    def _mask_logits(self, feat: Tensor, regions: list[Tensor], labels: Tensor) -> Tensor:
        """The logits (M, S, S) of each region's own class. Regions are in cells, image by image."""
        assert self.mask_head is not None
        logits = self.mask_head(
            roi_align(feat, regions, self.mask_head.roi_feat_size, aligned=True)
        )
        channel = labels * (not self.mask_head.class_agnostic)
        return logits[torch.arange(len(labels), device=labels.device), channel].float()

    @torch.no_grad()
    def _masks(self, feat: Tensor, frame: Frame, found: InstanceData, rescale: bool) -> Tensor:
        regions = frame.to_cells(found.bboxes * frame.scale.repeat(2) if rescale else found.bboxes)
        parts = zip(
            regions.split(REGIONS_AT_ONCE), found.labels.split(REGIONS_AT_ONCE), strict=True
        )
        logits = torch.cat([self._mask_logits(feat, [some], labels) for some, labels in parts])
        width, height = (frame.size if rescale else frame.size * frame.scale).round().int().tolist()
        threshold = (self.test_cfg or {}).get("mask_thr_binary", 0.5)
        return paste_masks(logits.sigmoid(), found.bboxes, (height, width), threshold)


def _bitmaps(sample: DetDataSample) -> np.ndarray:
    if "masks" not in sample.gt_instances:
        raise ValueError(
            f"{sample.get('img_path', 'An image')} came without masks, which mask_head trains on. "
            "Set with_mask=True in the training pipeline's LoadAnnotations."
        )
    return sample.gt_instances.masks.to_ndarray()
