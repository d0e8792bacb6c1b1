"""Grouping: what each corner predicts so that it finds its partner, and how a pair is scored."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import torch
from mmdet.registry import TASK_UTILS
from torch import Tensor, nn

from mmdet_ext.functional.batch import mask_to_inds
from mmdet_ext.functional.corner.embedding import pull_and_push
from mmdet_ext.functional.corner.keypoints import (
    BR,
    CORNERS,
    TL,
    TOWARD_CENTER,
    Keypoints,
    RawKeypoints,
)
from mmdet_ext.functional.corner.matching import (
    REJECTED,
    best_center_scores,
    central_region,
    nearest_centers,
)
from mmdet_ext.functional.corner.targets import KeypointTargets, mean_cell_loss
from mmdet_ext.models.corner.settings import CENTER_GAPS, DecodeConfig
from mmdet_ext.models.geometry import ImageGeometry

EMB_BRANCH = "emb"  # as stock names its layers of embeddings


class Grouping(ABC):
    """The base of ``bbox_head.grouping``.

    Attributes:
        branch: The head stores the grouping's layers as ``tl_<branch>`` and ``br_<branch>``.
        channels: D, the values that they predict at a corner.
        uses_centers: Whether the head also needs a heatmap of centers.
        unread_test_cfg: The keys of ``test_cfg`` that do not steer it, each with what does.
    """

    branch = "centripetal_shift"
    channels = 2
    uses_centers = False
    unread_test_cfg: ClassVar[Mapping[str, str]] = {}

    @abstractmethod
    def losses(
        self,
        preds: Mapping[str, Tensor],
        targets: Mapping[str, KeypointTargets],
        loss_shift: nn.Module,
    ) -> dict[str, Tensor]:
        """The grouping's losses on one level.

        Args:
            preds: For "tl" and "br", the branch's output (K, D) at ``targets[kind].cell_inds``.
            targets: By the kind of keypoint.
            loss_shift: The head's ``loss_centripetal_shift``.

        Returns:
            Scalars, by names that contain "loss".
        """

    def decode(
        self, corners: RawKeypoints, kind: str, geometry: ImageGeometry, centers: Keypoints | None
    ) -> Tensor:
        """Turn the branch's output into what ``score_pairs`` compares.

        Args:
            corners: One image's.
            kind: "tl" or "br".
            geometry: Of the image.
            centers: Its centers in pixels, if ``uses_centers``.

        Returns:
            The corners' ``descriptors`` (D, K); by default the output itself.
        """
        return corners.grouping_preds

    @abstractmethod
    def score_pairs(
        self, tl: Keypoints, br: Keypoints, centers: Keypoints | None, cfg: DecodeConfig
    ) -> Tensor:
        """Score M pairs of corners as boxes.

        Args:
            tl: Each pair's top-left corner, with the ``descriptors`` from ``decode``.
            br: Its bottom-right corner.
            centers: The image's centers in pixels, if ``uses_centers``.
            cfg: The head's ``test_cfg``.

        Returns:
            (M,), with ``REJECTED`` for two corners that do not belong to one object. A pair
            that scores 0 or less is dropped.
        """


@TASK_UTILS.register_module(force=True)
class CentripetalGrouping(Grouping):
    """CentripetalNet's: each corner points at its box's center, and corners that agree pair.

    The centripetal shift is the logarithm of the way from the corner to the center, in cells.
    """

    def encode_shifts(self, center_shifts: Tensor) -> Tensor:
        return center_shifts.log()

    def decode_shifts(self, preds: Tensor) -> Tensor:
        return preds.exp()

    def losses(
        self,
        preds: Mapping[str, Tensor],
        targets: Mapping[str, KeypointTargets],
        loss_shift: nn.Module,
    ) -> dict[str, Tensor]:
        shift_targets = {kind: self.encode_shifts(targets[kind].center_shifts) for kind in CORNERS}
        return dict(centripetal_loss=mean_cell_loss(loss_shift, preds, shift_targets))

    def decode(
        self, corners: RawKeypoints, kind: str, geometry: ImageGeometry, centers: Keypoints | None
    ) -> Tensor:
        """The center (2, K) that each corner points at, in pixels."""
        shifts = TOWARD_CENTER[kind] * self.decode_shifts(corners.grouping_preds)
        return geometry.points_to_pixels(corners.map_points + shifts)

    def score_pairs(
        self, tl: Keypoints, br: Keypoints, centers: Keypoints | None, cfg: DecodeConfig
    ) -> Tensor:
        """Both corners must point into the middle of their box; the nearer, the better."""
        tl_centers = tl.descriptors
        br_centers = br.descriptors
        regions = central_region(tl.points, br.points, cfg.central_shares, cfg.large_area)
        is_match = regions.contain(tl_centers) & regions.contain(br_centers)
        gaps = CENTER_GAPS[cfg.centre_gap](br_centers - tl_centers, regions.sizes)
        scores = (tl.scores + br.scores) / 2
        if cfg.distance_threshold is None:  # the paper's weight
            scores = scores * torch.exp(-gaps)
        else:  # stock's cut
            is_match = is_match & (gaps <= cfg.distance_threshold)
        return torch.where(is_match, scores, REJECTED)


@TASK_UTILS.register_module(force=True)
class CentreRegressionGrouping(CentripetalGrouping):
    """Each corner predicts its way to the center in cells, without the logarithm."""

    def encode_shifts(self, center_shifts: Tensor) -> Tensor:
        return center_shifts

    def decode_shifts(self, preds: Tensor) -> Tensor:
        return preds


@TASK_UTILS.register_module(force=True)
class CentrePredictionGrouping(CentripetalGrouping):
    """A corner's center is the peak of a center heatmap nearest to where its shift points."""

    uses_centers = True

    def decode(
        self, corners: RawKeypoints, kind: str, geometry: ImageGeometry, centers: Keypoints | None
    ) -> Tensor:
        assert centers is not None
        points = super().decode(corners, kind, geometry, centers)
        return nearest_centers(points, corners.labels, centers)


@TASK_UTILS.register_module(force=True)
class EmbeddingGrouping(Grouping):
    """CornerNet's: corners pair if their associative embeddings are close.

    Args:
        dims: The values in an embedding.
        pull_weight: Of the loss that pulls a box's two embeddings together.
        push_weight: Of the loss that pushes those of different boxes apart.
        max_distance: The largest Euclidean distance between a pair's embeddings.
    """

    branch = EMB_BRANCH
    unread_test_cfg: ClassVar = dict(
        distance_threshold="it only turns score_thr off, and the grouping's max_distance cuts",
        central_shares="only groupings by shifts have that central region",
        large_area="only groupings by shifts have that central region",
        centre_gap="embeddings point at no center",
    )

    def __init__(
        self,
        dims: int = 1,
        pull_weight: float = 0.1,
        push_weight: float = 0.1,
        max_distance: float = 0.5,
    ) -> None:
        if not isinstance(dims, int) or dims < 1:
            raise ValueError(f"An embedding's dims must be a whole number from 1, not {dims!r}.")
        self.channels = dims
        self.pull_weight = pull_weight
        self.push_weight = push_weight
        self.max_distance = max_distance

    def losses(
        self,
        preds: Mapping[str, Tensor],
        targets: Mapping[str, KeypointTargets],
        loss_shift: nn.Module,
    ) -> dict[str, Tensor]:
        tl_embs = preds[TL].float().index_select(0, targets[TL].gt_to_cell)
        br_embs = preds[BR].float().index_select(0, targets[BR].gt_to_cell)
        pull_loss, push_loss = pull_and_push(tl_embs, br_embs, targets[TL].img_inds)
        return dict(pull_loss=self.pull_weight * pull_loss, push_loss=self.push_weight * push_loss)

    def score_pairs(
        self, tl: Keypoints, br: Keypoints, centers: Keypoints | None, cfg: DecodeConfig
    ) -> Tensor:
        is_match = (tl.descriptors - br.descriptors).square().sum(0) <= self.max_distance**2
        return torch.where(is_match, (tl.scores + br.scores) / 2, REJECTED)


@TASK_UTILS.register_module(force=True)
class TripletGrouping(EmbeddingGrouping):
    """CenterNet's: embeddings pair the corners, and a center of their class must confirm them.

    It takes ``EmbeddingGrouping``'s arguments. A box scores the mean of its three keypoints.
    """

    uses_centers = True
    CENTRAL_SHARES = (1 / 3, 1 / 5)
    LARGE_AREA = 150**2

    def score_pairs(
        self, tl: Keypoints, br: Keypoints, centers: Keypoints | None, cfg: DecodeConfig
    ) -> Tensor:
        assert centers is not None
        corner_scores = super().score_pairs(tl, br, centers, cfg)
        is_match = corner_scores > REJECTED
        if torch.onnx.is_in_onnx_export():  # a traced graph needs a fixed number of pairs
            inds = torch.arange(len(is_match))
        else:
            inds = mask_to_inds(is_match)
        regions = central_region(
            tl.points[:, inds], br.points[:, inds], self.CENTRAL_SHARES, self.LARGE_AREA
        )
        best_scores = best_center_scores(regions, tl.labels[inds], centers)
        center_scores = torch.zeros_like(corner_scores).scatter(0, inds, best_scores)
        scores = (2 * corner_scores + center_scores) / 3
        return torch.where(is_match & (center_scores > 0), scores, REJECTED)
