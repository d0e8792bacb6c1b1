"""The corner head's ``test_cfg``."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from mmdet_ext.functional.corner.matching import REJECTED, area_gap, length_gap

CENTER_GAPS = {"area": area_gap, "length": length_gap}


@dataclass(frozen=True)
class DecodeConfig:
    """Every key of ``test_cfg`` that the head reads, with its default.

    Attributes:
        corner_topk: The corners of each kind that are paired.
        local_maximum_kernel: A corner is the maximum of this window of its heatmap.
        central_shares: The central region's share of each side, for small and for large boxes.
        large_area: A box with a greater area, in pixels, is large.
        centre_gap: How far two corners' centers disagree: "area", as in the paper, or "length".
        distance_threshold: If set, stock's decoding: a pair with a larger gap is dropped, and the
            others are not weighted by theirs.
        score_thr: The least score, before and after NMS. Stock's decoding leaves it unused.
        max_pairs: The pairs that go into NMS.
        nms: As in mmdet.
        max_per_img: As in mmdet.
        box_voting: A box that NMS keeps moves to the weighted mean of those that overlap it.
    """

    corner_topk: int = 100
    local_maximum_kernel: int = 3
    central_shares: tuple[float, float] = (1 / 2.4, 1 / 2.1)
    large_area: float = 3500
    centre_gap: str = "area"
    distance_threshold: float | None = None
    score_thr: float = 0.05
    max_pairs: int = 1000
    nms: Mapping[str, Any] | None = field(
        default_factory=lambda: dict(type="soft_nms", iou_threshold=0.5, method="gaussian")
    )
    max_per_img: int = 100
    box_voting: bool = False

    def __post_init__(self) -> None:
        for name in ("corner_topk", "max_pairs", "local_maximum_kernel"):
            value = getattr(self, name)
            if not isinstance(value, int) or value < 1:
                raise ValueError(f"test_cfg.{name} must be a whole number from 1, not {value!r}.")
        if self.local_maximum_kernel % 2 == 0:
            raise ValueError(
                f"test_cfg.local_maximum_kernel must be odd, not {self.local_maximum_kernel}."
            )
        if self.centre_gap not in CENTER_GAPS:
            raise ValueError(
                f"test_cfg.centre_gap must be one of {list(CENTER_GAPS)}, not {self.centre_gap!r}."
            )

    @classmethod
    def from_test_cfg(cls, test_cfg: Mapping[str, Any] | None) -> "DecodeConfig":
        """Other keys are passed over, as stock does: a detector's heads share one ``test_cfg``."""
        names = {setting.name for setting in fields(cls)}
        return cls(**{key: value for key, value in (test_cfg or {}).items() if key in names})

    @property
    def min_score(self) -> float:
        """What a box must score above."""
        if self.distance_threshold is not None:
            return REJECTED
        return max(self.score_thr, REJECTED)
