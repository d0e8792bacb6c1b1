"""The steps that the dense heads share. Each head composes its own ``loss_by_feat`` of them."""

from collections.abc import Sequence
from functools import cached_property

import torch
from mmdet.models.task_modules import AnchorGenerator
from mmdet.utils import InstanceList, OptConfigType, OptInstanceList
from torch import Tensor

from mmdet_ext.functional.batch import BatchGT, apply_to_rows
from mmdet_ext.functional.dense.entries import best_entries
from mmdet_ext.functional.dense.maps import read_priors
from mmdet_ext.functional.dense.pyramid import Pyramid
from mmdet_ext.functional.dense.regression import PointRegression, Regression, SignedPointRegression
from mmdet_ext.functional.dense.selection import Selection
from mmdet_ext.functional.dense.targets import Positives, Targets, assign_targets
from mmdet_ext.functional.detections import Detections
from mmdet_ext.functional.devices import HOST, move_together
from mmdet_ext.models.dense import parts
from mmdet_ext.models.dense.checks import check_choices
from mmdet_ext.models.dense.decoding import decode_entries, post_process
from mmdet_ext.models.dense.fallback import StockFallback
from mmdet_ext.models.dense.priors import as_anchor_generator, build_pyramid, valid_priors
from mmdet_ext.models.unpack import concat_gt, ignore_regions, move_results
from mmdet_ext.models.whole_weights import WholeWeights
from mmdet_ext.ops.compiling import is_compiling

# Up to these sizes the host chooses a GPU's positives, which spares the GPU's many waits.
MAX_HOST_GTS = 1000
MAX_HOST_PRIORS = 1 << 22  # counted once for each image and each ignore region


class DenseCore(WholeWeights, StockFallback):
    """Goes before a stock head among the bases. That head supplies the layers and components."""

    cached_from_components = (
        *StockFallback.cached_from_components,
        "prior_box_generator",
        "selection",
    )

    def set_up(self, in_gt_box: bool, ignore_crowds: bool, positive_for_every_box: bool) -> None:
        """End ``__init__``: take the options that stock lacks, and check the components."""
        self.in_gt_box = in_gt_box
        self.ignore_crowds = ignore_crowds
        self.positive_for_every_box = positive_for_every_box
        self.assigner = getattr(self, "assigner", None)  # stock sets none without a train_cfg
        check_choices(self)
        self.loss_falls_back()  # so that it logs or refuses now, and not at the first batch

    def choices_beyond_stock(self) -> list[str]:
        options = ("in_gt_box", "ignore_crowds", "positive_for_every_box")
        return [option for option in options if getattr(self, option)]

    @cached_property
    def prior_box_generator(self) -> AnchorGenerator:
        """The generator of the priors as boxes, also where they are points."""
        return as_anchor_generator(self.prior_generator)

    @property
    def regression(self) -> Regression:
        return parts.regression_of(self.bbox_coder, signed=self.positive_for_every_box)

    @cached_property
    def selection(self) -> Selection:
        """The assigner's rule, in the form that takes a whole batch."""
        if self.assigner is None:
            raise ValueError(f"{type(self).__name__} cannot train without train_cfg.assigner.")
        cause = parts.uncovered_in_assigner(self.assigner)
        if cause is not None:
            raise ValueError(
                f"{type(self).__name__}.assign cannot run {cause}. Use mmdet's get_targets."
            )
        return parts.selection_of(self.assigner)

    @property
    def signed_distances(self) -> bool:  # type: ignore[override]
        """Whether the box layer's outputs mean signed distances, which stock's never do."""
        return isinstance(self.regression, SignedPointRegression)

    @property
    def bbox_preds_in_strides(self) -> bool:
        """As in mmdet's FCOS, ``forward`` gives distances in strides only while training."""
        return self.training and isinstance(self.regression, PointRegression)

    def strides_to_pixels(self, distances: Sequence[Tensor]) -> list[Tensor]:
        levels = zip(distances, self.prior_generator.strides, strict=True)
        return [level * stride for level, (stride, _) in levels]

    def pyramid(self, featmaps: Sequence[Tensor], device: torch.device | None = None) -> Pyramid:
        """The priors of maps (B, ., H, W), one for each level; by default on the maps' device."""
        featmap_sizes = tuple(featmap.shape[2:] for featmap in featmaps)
        return build_pyramid(self.prior_box_generator, featmap_sizes, device or featmaps[0].device)

    def valid_priors(self, pyramid: Pyramid, batch_img_metas: Sequence[dict]) -> Tensor | None:
        """Which priors (B, P) are trained; None if all."""
        allowed_border = self.train_cfg.get("allowed_border", -1)
        return valid_priors(pyramid, batch_img_metas, allowed_border)

    def assign(
        self,
        cls_scores: Sequence[Tensor],
        batch_gt_instances: InstanceList,
        batch_img_metas: Sequence[dict],
        batch_gt_instances_ignore: OptInstanceList = None,
    ) -> Targets:
        """Choose the positives of a whole batch, by the head's assigner and options.

        This is the counterpart of stock's ``get_targets``. The choice does not depend on the
        predictions, so the host makes it for a GPU too, unless the batch is very large.

        Args:
            cls_scores: The maps (B, ., H, W) of each level, for their sizes and device.
            batch_gt_instances: Each image's ``bboxes`` and ``labels``.
            batch_img_metas: Each image's shapes.
            batch_gt_instances_ignore: Each image's ignore regions.

        Returns:
            The priors, the list of the M positives, and which priors (B, P) are not ignored.
        """
        arguments = (cls_scores, batch_gt_instances, batch_img_metas, batch_gt_instances_ignore)
        if is_compiling():
            from mmdet_ext.models.dense.compiled import assign_untraced

            return assign_untraced(self, *arguments)
        return self.assign_eagerly(*arguments)

    def assign_eagerly(
        self,
        cls_scores: Sequence[Tensor],
        batch_gt_instances: InstanceList,
        batch_img_metas: Sequence[dict],
        batch_gt_instances_ignore: OptInstanceList,
    ) -> Targets:
        """``assign``, outside any compiled graph."""
        pyramid = self.pyramid(cls_scores)
        ignore_iof_thr = getattr(self.assigner, "ignore_iof_thr", -1)
        uses_regions = self.ignore_crowds or ignore_iof_thr > 0
        gt = concat_gt(batch_gt_instances, batch_img_metas, self.num_classes)
        regions = ignore_regions(batch_gt_instances_ignore) if uses_regions else []
        num_imgs = len(batch_gt_instances)

        num_priors = pyramid.num_priors * (num_imgs + sum(map(len, regions)))
        is_small = len(gt.bboxes) <= MAX_HOST_GTS and num_priors <= MAX_HOST_PRIORS
        work_device = HOST if is_small else pyramid.device
        is_elsewhere = work_device != pyramid.device
        work_pyramid = self.pyramid(cls_scores, work_device) if is_elsewhere else pyramid
        targets = assign_targets(
            self.selection,
            work_pyramid,
            BatchGT._make(move_together(gt, work_device)),
            num_imgs,
            valid=self.valid_priors(work_pyramid, batch_img_metas),
            ignore_regions=move_together(regions, work_device),
            ignore_iof_thr=ignore_iof_thr,
            ignore_crowds=self.ignore_crowds,
            in_gt_box=self.in_gt_box,
            positive_for_every_box=self.positive_for_every_box,
        )
        if not is_elsewhere:
            return targets
        is_sampled, *fields = move_together(
            [targets.is_sampled, *targets.positives], pyramid.device
        )
        return Targets(pyramid, Positives._make(fields), is_sampled)

    def regress_positives(
        self, bbox_preds: Sequence[Tensor], targets: Targets
    ) -> tuple[Tensor, Tensor]:
        """What ``loss_bbox`` compares.

        Args:
            bbox_preds: The maps (B, A * 4, H, W) of each level, as ``forward`` gives them.
            targets: The result of ``assign``.

        Returns:
            The positives' predictions (M, 4) and their targets (M, 4). Under ``reg_decoded_bbox``
            both are boxes in pixels; otherwise they are deltas or distances.
        """
        pos = targets.positives
        preds = read_priors(bbox_preds, self.num_base_priors, pos.img_inds, pos.prior_inds)
        if self.reg_decoded_bbox:
            preds = preds * pos.strides[:, :1] if self.bbox_preds_in_strides else preds
            return apply_to_rows(self.regression.decode, pos.prior_bboxes, preds), pos.gt_bboxes
        encoded = apply_to_rows(self.regression.encode, pos.prior_bboxes, pos.gt_bboxes)
        return preds, encoded / pos.strides[:, :1] if self.bbox_preds_in_strides else encoded

    def predict_by_feat(
        self,
        cls_scores: Sequence[Tensor],
        bbox_preds: Sequence[Tensor],
        score_factors: Sequence[Tensor] | None = None,
        batch_img_metas: Sequence[dict] | None = None,
        cfg: OptConfigType = None,
        rescale: bool = False,
        with_nms: bool = True,
    ) -> InstanceList:
        """Turn the outputs of ``forward`` into detections.

        Args:
            cls_scores: The logits (B, A * C, H, W) of each level.
            bbox_preds: (B, A * 4, H, W) of each level.
            score_factors: The centerness logits (B, A, H, W) of each level, if the head has them.
            batch_img_metas: Each image's ``img_shape`` and ``scale_factor``.
            cfg: In place of ``test_cfg``.
            rescale: Give boxes in the original image, and not in the input.
            with_nms: Apply NMS and ``max_per_img``.

        Returns:
            Each image's ``bboxes`` (M, 4), ``scores`` (M,) and ``labels`` (M,).
        """
        self.require_whole_weights()
        if self.bbox_preds_in_strides:
            bbox_preds = self.strides_to_pixels(bbox_preds)
        cfg = self.test_cfg if cfg is None else cfg
        if self.prediction_falls_back(cfg):
            return super().predict_by_feat(
                cls_scores, bbox_preds, score_factors, batch_img_metas, cfg, rescale, with_nms
            )
        if batch_img_metas is None:
            raise ValueError("predict_by_feat needs batch_img_metas, for each image's shape.")
        with torch.no_grad():
            priors = self.pyramid(cls_scores).priors.bboxes
            entries = best_entries(
                cls_scores, self.num_base_priors, cfg.get("score_thr", 0), cfg.get("nms_pre", -1)
            )
            dets = decode_entries(
                entries, priors, self.num_base_priors, self.regression, bbox_preds, score_factors
            )
        # NMS would wait for a GPU several times in each image, so the host does the rest.
        img_inds, *fields = move_together([entries.img_inds, *dets], HOST)
        dets = Detections._make(fields)
        clip_border = self.bbox_coder.clip_border
        is_single = cls_scores[0].shape[0] == 1
        results = []
        for img_ind, img_meta in enumerate(batch_img_metas):
            of_image = dets if is_single else dets.select(img_inds == img_ind)
            results.append(post_process(of_image, img_meta, cfg, clip_border, rescale, with_nms))
        return move_results(results, cls_scores[0].device)
