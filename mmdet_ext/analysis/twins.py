"""A model on our classes beside the same model on stock's."""

from collections.abc import Mapping
from typing import Any

import mmdet.models
from mmdet.registry import MODELS
from mmengine import ConfigDict
from torch import nn

from mmdet_ext.errors import UserError
from mmdet_ext.registry import REPLACED

STOCK_CLASSES = vars(mmdet.models) | vars(mmdet.models.task_modules)


def on_stock(cfg: Any) -> Any:
    """A copy of a model's config that builds mmdet's class wherever ours has taken the name."""
    if isinstance(cfg, list | tuple):
        return type(cfg)(on_stock(item) for item in cfg)
    if not isinstance(cfg, Mapping):
        return cfg
    copy = ConfigDict({key: on_stock(value) for key, value in cfg.items()})
    kind = copy.get("type")
    name = kind.__name__ if isinstance(kind, type) else str(kind).rpartition(".")[2]
    if name in REPLACED:
        copy.type = STOCK_CLASSES[name]
    return copy


def build_twins(model_cfg: Mapping[str, Any], init_weights: bool = True) -> tuple[Any, Any]:
    """Build a detector or a head twice, with the same weights.

    Args:
        model_cfg: Its config, with stock's arguments alone.
        init_weights: Whether to call ``init_weights``, which loads what ``init_cfg`` names.

    Returns:
        The model on our classes, and the model on stock's.
    """
    ours: nn.Module = MODELS.build(ConfigDict(model_cfg))
    try:
        stock: nn.Module = MODELS.build(on_stock(model_cfg))
    except (TypeError, KeyError, AssertionError) as error:
        raise UserError(f"Stock mmdet cannot build this model: {error}") from None
    if init_weights:
        ours.init_weights()  # type: ignore[operator]
    stock.load_state_dict(ours.state_dict())
    return ours, stock
