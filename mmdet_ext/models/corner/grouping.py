"""Grouping: what each corner predicts so that it finds its partner, and how a pair is judged."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from mmdet.registry import TASK_UTILS
from torch import Tensor

from mmdet_ext.functional.corner import matching
from mmdet_ext.functional.corner.embedding import pull_and_push
from mmdet_ext.functional.corner.matching import Corners
from mmdet_ext.functional.corner.targets import Keypoints
from mmdet_ext.models.corner.settings import CENTRE_GAPS, Decoding
from mmdet_ext.models.frame import Frame

# The head's loss_centripetal_shift, from predictions and targets of both corners.
ShiftLoss = Callable[[Sequence[Tensor], Sequence[Tensor]], Tensor]


class Grouping(ABC):
    branch = "centripetal_shift"  # the name of the layers that predict the code
    channels = 2
    uses_centres = False  # whether the head also needs a heatmap of centres

    @abstractmethod
    def losses(
        self, codes: Sequence[Tensor], targets: Sequence[Keypoints], shift_loss: ShiftLoss
    ) -> dict[str, Tensor]:
        """From the codes (K, D) at the true cells of the top-left and bottom-right corners."""

    def decode(self, corners: Corners, sign: int, frame: Frame, centres: Corners | None) -> Tensor:
        """The code (D, K) to judge by, from corners whose places are still in cells."""
        return corners.code

    @abstractmethod
    def judge(
        self, first: Corners, second: Corners, centres: Corners | None, settings: Decoding
    ) -> tuple[Tensor, Tensor]:
        """Which of M pairs are boxes, and their scores."""


@TASK_UTILS.register_module(force=True)
class CentripetalGrouping(Grouping):
    """Each corner predicts the logarithm of its way to the centre."""

    def encode(self, to_centre: Tensor) -> Tensor:
        return to_centre.log()

    def to_centre(self, code: Tensor) -> Tensor:
        return code.exp()

    def losses(
        self, codes: Sequence[Tensor], targets: Sequence[Keypoints], shift_loss: ShiftLoss
    ) -> dict[str, Tensor]:
        wanted = [self.encode(target.to_centre) for target in targets]
        return dict(centripetal_loss=shift_loss(codes, wanted))

    def decode(self, corners: Corners, sign: int, frame: Frame, centres: Corners | None) -> Tensor:
        return frame.to_pixels(corners.place + sign * self.to_centre(corners.code))

    def judge(
        self, first: Corners, second: Corners, centres: Corners | None, settings: Decoding
    ) -> tuple[Tensor, Tensor]:
        box = first.place, second.place
        share = matching.central_share(*box, settings.central_shares, settings.large_area)
        low, high = matching.central_region(*box, share)
        agree = matching.is_within(first.code, low, high) & matching.is_within(
            second.code, low, high
        )
        gap = CENTRE_GAPS[settings.centre_gap](second.code - first.code, high - low)
        score = (first.score + second.score) / 2
        if settings.distance_threshold is None:
            return agree, score * (-gap).exp()
        return agree & (gap <= settings.distance_threshold), score


@TASK_UTILS.register_module(force=True)
class CentreRegressionGrouping(CentripetalGrouping):
    """Each corner predicts its way to the centre in cells, without the logarithm."""

    def encode(self, to_centre: Tensor) -> Tensor:
        return to_centre

    def to_centre(self, code: Tensor) -> Tensor:
        return code


@TASK_UTILS.register_module(force=True)
class CentrePredictionGrouping(CentripetalGrouping):
    """A corner's centre is the peak of a centre heatmap nearest to where its shift points."""

    uses_centres = True

    def decode(self, corners: Corners, sign: int, frame: Frame, centres: Corners | None) -> Tensor:
        assert centres is not None
        guesses = super().decode(corners, sign, frame, centres)
        return matching.snap_to_centres(guesses, corners.label, centres)


@TASK_UTILS.register_module(force=True)
class EmbeddingGrouping(Grouping):
    """CornerNet's: corners pair if their embeddings of ``dims`` values are close."""

    branch = "emb"

    def __init__(
        self,
        dims: int = 1,
        pull_weight: float = 0.1,
        push_weight: float = 0.1,
        max_distance: float = 0.5,
    ) -> None:
        if not isinstance(dims, int) or dims < 1:
            raise ValueError(f"An embedding's dims must be a whole number from 1, not {dims!r}.")
        self.channels, self.max_distance = dims, max_distance
        self.pull_weight, self.push_weight = pull_weight, push_weight

    def losses(
        self, codes: Sequence[Tensor], targets: Sequence[Keypoints], shift_loss: ShiftLoss
    ) -> dict[str, Tensor]:
        first, second = (c.index_select(0, t.row) for c, t in zip(codes, targets, strict=True))
        pull, push = pull_and_push(first, second, targets[0].image)
        return dict(pull_loss=self.pull_weight * pull, push_loss=self.push_weight * push)

    def judge(
        self, first: Corners, second: Corners, centres: Corners | None, settings: Decoding
    ) -> tuple[Tensor, Tensor]:
        close = (first.code - second.code).square().sum(0) <= self.max_distance**2
        return close, (first.score + second.score) / 2


@TASK_UTILS.register_module(force=True)
class TripletGrouping(EmbeddingGrouping):
    """CenterNet's: embeddings pair the corners, and a centre of their class must confirm them."""

    uses_centres = True
    SHARES, LARGE_AREA = (1 / 3, 1 / 5), 150**2

    def judge(
        self, first: Corners, second: Corners, centres: Corners | None, settings: Decoding
    ) -> tuple[Tensor, Tensor]:
        assert centres is not None
        close, score = super().judge(first, second, centres, settings)
        fixed = torch.onnx.is_in_onnx_export()  # a traced graph needs a fixed number of pairs
        which = torch.arange(len(close)) if fixed else close.nonzero()[:, 0]
        box = first.place[:, which], second.place[:, which]
        share = matching.central_share(*box, self.SHARES, self.LARGE_AREA)
        region = matching.central_region(*box, share)
        best = matching.best_centre_within(*region, first.label[which], centres)
        centre = torch.zeros_like(score).scatter(0, which, best)
        return close & (centre > 0), (2 * score + centre) / 3
