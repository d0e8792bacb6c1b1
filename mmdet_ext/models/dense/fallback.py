"""When a dense head must leave its loss or its prediction to mmdet's own code."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead

from mmdet_ext.models.dense import parts
from mmdet_ext.models.overrides import is_patched, log_stock_path, overridden_method

STOCK_PREDICT_STEPS = ("_predict_by_feat_single", "_bbox_post_process")
# The attributes of a head from which the fast path's counterparts are made.
COMPONENT_NAMES = frozenset(
    {
        "prior_generator",
        "bbox_coder",
        "assigner",
        "sampler",
        "loss_cls",
        "loss_bbox",
        "loss_centerness",
        "positive_for_every_box",
    }
)


class StockFallback(BaseDenseHead):
    """Finds the component or the overridden method, if any, that the fast path does not cover.

    The components' types are looked at once, and again only after one has been replaced.
    """

    stock_head: ClassVar[type]
    stock_loss_steps: ClassVar[tuple[str, ...]]  # the methods that its ``loss_by_feat`` calls
    # The cached properties that depend on the components.
    cached_from_components: ClassVar[tuple[str, ...]] = (
        "_uncovered_in_loss",
        "_uncovered_in_prediction",
    )
    assigner: Any

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in COMPONENT_NAMES:
            for cached in self.cached_from_components:
                self.__dict__.pop(cached, None)

    def uncovered(self) -> str | None:
        """The component or overridden method for which training takes stock's path, if any."""
        return (
            self._uncovered_in_loss
            or parts.uncovered_in_assigner(self.assigner)
            or overridden_method(self, self.stock_head, self.stock_loss_steps)
        )

    def uncovered_in_prediction(self) -> str | None:
        """The same for prediction."""
        if is_patched(self.stock_head, "predict_by_feat"):
            return "a rewriter of predict_by_feat"
        if torch.jit.is_tracing():
            return "tracing"
        overridden = overridden_method(self, self.stock_head, STOCK_PREDICT_STEPS)
        return self._uncovered_in_prediction or overridden

    def choices_beyond_stock(self) -> list[str]:
        """The choices of this head that stock's loss would not honor."""
        raise NotImplementedError

    def loss_falls_back(self) -> bool:
        """Whether stock's ``loss_by_feat`` must run. It logs why, and refuses what that ignores."""
        cause = self.uncovered()
        if cause is None:
            return False
        choices = self.choices_beyond_stock()
        if choices:
            raise ValueError(
                f"{type(self).__name__}: {' and '.join(choices)} cannot be combined with {cause}, "
                "which only mmdet's own code runs."
            )
        also_prediction = cause == self._uncovered_in_prediction
        log_stock_path(self, "its loss and prediction" if also_prediction else "its loss", cause)
        return True

    def prediction_falls_back(self, test_cfg: Mapping[str, Any] | None) -> bool:
        """The same for stock's ``predict_by_feat``."""
        cause = self.uncovered_in_prediction()
        if cause is None:
            return False
        if test_cfg and test_cfg.get("box_voting"):
            raise ValueError(
                f"{type(self).__name__}: test_cfg.box_voting cannot be combined with {cause}, "
                "which only mmdet's own code runs."
            )
        log_stock_path(self, "prediction", cause)
        return True

    @cached_property
    def _uncovered_in_loss(self) -> str | None:
        for component, covers in (
            (self.prior_generator, parts.covers_generator),
            (self.bbox_coder, parts.covers_coder),
            (getattr(self, "sampler", None), parts.covers_sampler),
            (self.loss_cls, parts.covers_cls_loss),
            (self.loss_bbox, parts.covers_bbox_loss),
            (getattr(self, "loss_centerness", None), parts.covers_centerness_loss),
        ):
            if not covers(component):
                return _named(component)
        return None

    @cached_property
    def _uncovered_in_prediction(self) -> str | None:
        if not parts.covers_generator(self.prior_generator):
            return _named(self.prior_generator)
        if not parts.covers_coder(self.bbox_coder):
            return _named(self.bbox_coder)
        if not self.use_sigmoid_cls or getattr(self.loss_cls, "custom_cls_channels", False):
            return _named(self.loss_cls)
        return None


def _named(component: object) -> str:
    return f"this {type(component).__name__}"
