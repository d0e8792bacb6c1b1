"""Taking over the names that stock mmdet has registered."""

from collections.abc import Callable
from typing import TypeVar

import mmdet.models  # noqa: F401  Stock must register first: it refuses a name that is taken.
from mmengine.registry import Registry

Class = TypeVar("Class", bound=type)

REPLACED: set[str] = set()


def replaces_stock(registry: Registry) -> Callable[[Class], Class]:
    """Register a class in place of mmdet's class of the same name."""

    def register(cls: Class) -> Class:
        registry.register_module(module=cls, force=True)
        REPLACED.add(cls.__name__)
        return cls

    return register
