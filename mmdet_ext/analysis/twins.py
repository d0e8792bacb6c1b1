"""The same model on stock's classes."""

from typing import Any

import mmdet.models
from mmengine import ConfigDict

from mmdet_ext.registry import REPLACED

STOCK = vars(mmdet.models) | vars(mmdet.models.task_modules)


def on_stock(settings: Any) -> Any:
    """A copy of a model's config that builds mmdet's class wherever ours has taken the name."""
    if isinstance(settings, list | tuple):
        return type(settings)(map(on_stock, settings))
    if not isinstance(settings, dict):
        return settings
    copy = ConfigDict({key: on_stock(value) for key, value in settings.items()})
    if isinstance(kind := copy.get("type"), str) and kind.removeprefix("mmdet.") in REPLACED:
        copy.type = STOCK[kind.removeprefix("mmdet.")]
    return copy
