"""Putting our classes where configs find them: under stock's names, and in every scope."""

from collections.abc import Callable
from typing import Any, TypeVar

import mmdet.models  # Stock must register first: it refuses a name that is taken.
import mmdet.registry
from mmengine.config.lazy import LazyAttr, LazyObject
from mmengine.registry import Registry

Class = TypeVar("Class", bound=type)

REPLACED: set[str] = set()  # the names of stock's that our classes have taken


def replaces_stock(registry: Registry) -> Callable[[Class], Class]:
    """Register a class in place of mmdet's class of the same name."""

    def register(cls: Class) -> Class:
        registry.register_module(module=cls, force=True)
        REPLACED.add(cls.__name__)
        return cls

    return register


def share_with_other_scopes() -> None:
    """Copy our entries from mmdet's registries to their parents, which are mmengine's.

    Under a ``default_scope`` such as mmyolo's, a name is looked up in that package's registry
    and then in mmengine's, but never in mmdet's.
    """
    for registry in vars(mmdet.registry).values():
        if not isinstance(registry, Registry) or registry.parent is None:
            continue
        for name, entry in registry.module_dict.items():
            is_ours = entry.__module__.startswith("mmdet_ext.")
            if is_ours and (name in REPLACED or name not in registry.parent.module_dict):
                registry.parent.register_module(name, force=True, module=entry)


def name_replaced_types(cfg: Any) -> None:
    """Wherever a config's ``type`` is a stock class that we replace, write its name instead."""
    if isinstance(cfg, list | tuple):
        for item in cfg:
            name_replaced_types(item)
    elif isinstance(cfg, dict):
        for key, value in dict.items(cfg):  # a ConfigDict's own items() would import every type
            if key != "type":
                name_replaced_types(value)
            elif name := _replaced_name(value):
                cfg["type"] = f"mmdet.{name}"


def _replaced_name(type_: Any) -> str | None:
    """The name of the replaced stock class that this lazy import or import path stands for."""
    if isinstance(type_, LazyObject | LazyAttr):
        type_ = f"{type_.module}.{type_}"
    if not isinstance(type_, str):
        return None
    module, _, name = type_.rpartition(".")
    is_stock = module.partition(".")[0] in ("mmdet", "mmengine")
    return name if is_stock and name in REPLACED else None
