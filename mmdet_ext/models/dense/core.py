"""Loss and prediction for the three dense heads. What the core does not cover goes to stock."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.task_modules import PseudoSampler
from mmdet.utils import reduce_mean
from mmengine.structures import InstanceData
from torch import Tensor

from mmdet_ext.functional.dense import maps
from mmdet_ext.functional.dense.pyramid import Places, Pyramid
from mmdet_ext.functional.dense.regression import Regression
from mmdet_ext.functional.dense.targets import Positives, Sampling, Targets
from mmdet_ext.functional.detections import Detections
from mmdet_ext.models.dense import parts
from mmdet_ext.models.dense.decoding import finish
from mmdet_ext.models.unpack import concat_gt, ignore_regions
from mmdet_ext.models.whole_weights import WholeWeights

Levels = Sequence[Tensor]
OPTIONS = ("in_gt_box", "ignore_crowds", "positive_for_every_box")


class Conventions(NamedTuple):
    """The small ways in which stock's three heads differ."""

    one_per_image: bool  # an image without positives counts as one in the normaliser
    across_processes: bool  # the normalisers are averaged over the processes
    least_box_weight: float  # the floor of the box loss's normaliser
    skips_padding: bool  # priors in a batch's padding are left out


class DenseCore(WholeWeights, BaseDenseHead):
    """Goes before a stock head among the bases, which supplies the layers and components.

    Args that it adds to each head:
        in_gt_box: Ignore positives whose centre is outside their box.
        ignore_crowds: Ignore background priors whose centre is in an ignore region.
        positive_for_every_box: See ``functional/dense/every_box.py``.
    """

    conventions: Conventions
    outputs = 3  # scores, boxes and centerness
    assigner: Any = None
    norm_on_bbox = True  # distances from a point are predicted in strides

    def __init__(
        self,
        *args: Any,
        in_gt_box: bool = False,
        ignore_crowds: bool = False,
        positive_for_every_box: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.in_gt_box, self.ignore_crowds = in_gt_box, ignore_crowds
        self.positive_for_every_box = positive_for_every_box

    @property
    def signed_distances(self) -> bool:
        """Whether the box layer's outputs mean signed distances, which stock's never do."""
        return getattr(self.regression(), "signed", False)

    def regression(self) -> Regression | None:
        in_strides = self.training and (self.norm_on_bbox or self.positive_for_every_box)
        return parts.regression_of(self.bbox_coder, in_strides, self.positive_for_every_box)

    def uncovered(self) -> str | None:
        """The first component for which training must take stock's path."""
        sampler = getattr(self, "sampler", None)
        covered = {
            self.prior_generator: parts.lattice_of(self.prior_generator),
            self.bbox_coder: self.regression(),
            self.loss_bbox: parts.is_plain_box_loss(self.loss_bbox),
            self.loss_cls: not getattr(self.loss_cls, "custom_accuracy", False),
            sampler: sampler is None or type(sampler) is PseudoSampler,
        }
        if self.assigner is not None and parts.selection_of(self.assigner) is None:
            return f"this {type(self.assigner).__name__}"
        return next((f"this {type(c).__name__}" for c, part in covered.items() if not part), None)

    def predicts_on_core(self) -> bool:
        sigmoid = self.use_sigmoid_cls and not getattr(self.loss_cls, "custom_cls_channels", False)
        return bool(self.regression() and sigmoid and parts.lattice_of(self.prior_generator))

    def beyond_stock(self) -> dict[str, Any]:
        """The choices that stock's path would not honour, and whether each is made."""
        spatial = isinstance(self.assigner, parts.SpatialScaleSelection)
        chosen = {"SpatialScaleAssigner": spatial and self.conventions.skips_padding}
        return chosen | {option: getattr(self, option) for option in OPTIONS}

    def pyramid(self, levels: Levels) -> Pyramid:
        sizes = tuple(level.shape[2:] for level in levels)
        return parts.pyramid_of(self.prior_generator, sizes, levels[0].device)

    def _valid(self, pyramid: Pyramid, metas: Sequence[dict]) -> Tensor | None:
        if not self.conventions.skips_padding:
            return None
        valid = pyramid.within([meta["pad_shape"] for meta in metas])
        border = self.train_cfg.get("allowed_border", -1)
        if border < 0:
            return valid
        x1, y1, x2, y2 = pyramid.priors.boxes.unbind(1)
        height, width = x1.new_tensor([meta["img_shape"][:2] for meta in metas]).T[..., None]
        inside = (x1.minimum(y1) >= -border) & (x2 < width + border) & (y2 < height + border)
        inside = inside if valid is None else inside & valid
        if not inside.any(1).all():
            shapes = [meta["img_shape"] for meta in metas]
            raise ValueError(
                f"With allowed_border={border}, no anchor fits in one of the images {shapes}. "
                "Set train_cfg.allowed_border=-1."
            )
        return inside

    def sampling_rule(self) -> Sampling:
        selection = parts.selection_of(self.assigner)
        if selection is None:
            raise ValueError(f"{type(self).__name__} cannot train without train_cfg.assigner.")
        threshold = getattr(self.assigner, "ignore_iof_thr", -1)
        return Sampling(selection, threshold, *(getattr(self, option) for option in OPTIONS))

    def sample(
        self,
        pyramid: Pyramid,
        batch_gt_instances: Sequence[InstanceData],
        batch_img_metas: Sequence[dict],
        batch_gt_instances_ignore: Sequence[InstanceData | None] | None = None,
    ) -> tuple[Targets, Tensor, Tensor]:
        """A batch's targets, with the box (M, 4) and the label of each positive."""
        truths, metas, ignored = batch_gt_instances, batch_img_metas, batch_gt_instances_ignore
        sampling = self.sampling_rule()
        truth = concat_gt(truths, metas, self.num_classes)
        crowds = (
            ignore_regions(ignored) if self.ignore_crowds or sampling.ignore_iof_thr > 0 else []
        )
        targets = sampling(pyramid, truth, len(truths), self._valid(pyramid, metas), crowds)
        return targets, truth.bboxes[targets.positives.box], truth.labels[targets.positives.box]

    def loss_by_feat(self, *arguments: Any, **named: Any) -> dict[str, Any]:
        """Takes the head's outputs, then the batch as ``sample`` does, by position or by name."""
        if self.uncovered():
            return super().loss_by_feat(*arguments, **named)
        if self.outputs == 2 < len(arguments):
            arguments = (*arguments[:2], None, *arguments[2:])
        return self._loss(*arguments, **named)

    def _loss(
        self,
        cls_scores: Levels,
        bbox_preds: Levels,
        centernesses: Levels | None = None,
        *batch: Any,
        **named: Any,
    ) -> dict[str, Tensor]:
        pyramid = self.pyramid(cls_scores)
        targets, boxes, labels = self.sample(pyramid, *batch, **named)
        positives = targets.positives
        weight = positives.centerness if centernesses else torch.ones_like(positives.centerness)
        count, box_weight = self._normalisers(positives, weight, len(cls_scores[0]))
        where = pyramid.anchors, positives.image, positives.prior
        code, places = maps.at_priors(bbox_preds, *where), pyramid.places(positives.prior)
        losses = dict(
            loss_cls=self._class_loss(cls_scores, pyramid, targets, labels, count),
            loss_bbox=self._box_loss(code, places, boxes, weight)
            / (box_weight if centernesses else count),
        )
        if centernesses:
            logits = maps.at_priors(centernesses, *where)[:, 0]
            losses["loss_centerness"] = self.loss_centerness(logits, weight, avg_factor=count)
        return losses

    def _normalisers(
        self, positives: Positives, weight: Tensor, images: int
    ) -> tuple[Tensor, Tensor]:
        number = len(weight)
        if self.conventions.one_per_image:
            number += images - len(positives.image.unique())
        sums = torch.stack([weight.new_full((), number), weight.sum()])
        count, box_weight = reduce_mean(sums) if self.conventions.across_processes else sums
        return count.clamp_min(1), box_weight.clamp_min(self.conventions.least_box_weight)

    def _class_loss(
        self, levels: Levels, pyramid: Pyramid, targets: Targets, labels: Tensor, count: Tensor
    ) -> Tensor:
        loss, at = self.loss_cls, tuple(targets.positives[:2])
        pos_weight = self.train_cfg.get("pos_weight", -1) if self.conventions.skips_padding else -1
        if parts.is_plain_focal(loss) and (pos_weight <= 0 or pos_weight == 1):
            weights = (1 - loss.alpha, loss.alpha)
            total = maps.sigmoid_focal_loss(levels, pyramid, targets, labels, loss.gamma, weights)
            return total * loss.loss_weight / count
        # Any other loss gets a label and a weight for every prior, level by level as in stock.
        dense = torch.full_like(targets.taught, self.num_classes, dtype=torch.long)
        weight = targets.taught.float()
        dense[at], weight[at] = labels, pos_weight if pos_weight > 0 else 1
        split = (some.split(pyramid.priors.counts, 1) for some in (dense, weight))
        rows = (maps.by_prior(level.float(), self.cls_out_channels) for level in levels)
        each = zip(rows, *split, strict=True)
        losses = [loss(*(part.flatten(0, 1) for part in lv), avg_factor=count) for lv in each]
        return sum(losses[1:], losses[0])

    def _box_loss(self, code: Tensor, places: Places, boxes: Tensor, weight: Tensor) -> Tensor:
        regression = self.regression()
        assert regression is not None
        if not len(code):
            return code.sum()  # zero, with a gradient for every parameter behind it
        if self.reg_decoded_bbox:
            compared = regression.decode(places, code), boxes
        else:
            compared = code, regression.encode(places, boxes)
        each = self.loss_bbox(*compared, reduction_override="none")
        return (each.view(len(weight), -1) * weight[:, None]).sum()

    def predict_by_feat(
        self,
        cls_scores: Levels,
        bbox_preds: Levels,
        score_factors: Levels | None = None,
        batch_img_metas: Sequence[dict] = (),
        cfg: Any = None,
        rescale: bool = False,
        with_nms: bool = True,
    ) -> list[InstanceData]:
        self.require_whole_weights()
        regression = self.regression()
        if regression is None or not self.predicts_on_core():
            outputs = cls_scores, bbox_preds, score_factors
            return super().predict_by_feat(*outputs, batch_img_metas, cfg, rescale, with_nms)
        cfg = self.test_cfg if cfg is None else cfg
        pyramid = self.pyramid(cls_scores)
        with torch.no_grad():
            limits = cfg.get("score_thr", 0), cfg.get("nms_pre", -1)
            image, prior, labels, logits = maps.best_entries(cls_scores, pyramid, *limits)
            where, scores = (pyramid.anchors, image, prior), logits.sigmoid()
            boxes = regression.decode(pyramid.places(prior), maps.at_priors(bbox_preds, *where))
            if score_factors:
                scores = scores * maps.at_priors(score_factors, *where)[:, 0].sigmoid()
        found, clip = Detections(boxes, scores, labels), self.bbox_coder.clip_border
        return [
            finish(found.select(image == index), meta, cfg, clip, rescale, with_nms)
            for index, meta in enumerate(batch_img_metas)
        ]
