"""The corner head's ``test_cfg``."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from mmdet_ext.functional.corner.matching import area_gap, length_gap

CENTRE_GAPS = {"area": area_gap, "length": length_gap}


@dataclass(frozen=True)
class Decoding:
    """Every key, with its default; docs/centripetalnet.md says what each does."""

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

    def __post_init__(self) -> None:
        for name in ("corner_topk", "max_pairs", "local_maximum_kernel"):
            value = getattr(self, name)
            if not isinstance(value, int) or value < 1:
                raise ValueError(f"test_cfg.{name} must be a whole number from 1, not {value!r}.")
        if self.local_maximum_kernel % 2 == 0:
            raise ValueError(
                f"test_cfg.local_maximum_kernel must be odd, not {self.local_maximum_kernel}."
            )
        if self.centre_gap not in CENTRE_GAPS:
            raise ValueError(
                f"test_cfg.centre_gap must be one of {list(CENTRE_GAPS)}, not {self.centre_gap!r}."
            )

    @classmethod
    def read(cls, test_cfg: Mapping[str, Any] | None) -> "Decoding":
        """Other keys are passed over, as stock does: detectors share one ``test_cfg``."""
        known = {setting.name for setting in fields(cls)}
        return cls(**{key: value for key, value in (test_cfg or {}).items() if key in known})

    @property
    def least_score(self) -> float:
        """Stock's decoding, which ``distance_threshold`` asks for, leaves ``score_thr`` unused."""
        return self.score_thr if self.distance_threshold is None else 0
