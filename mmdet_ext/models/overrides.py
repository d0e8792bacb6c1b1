"""Noticing a replaced step of one of mmdet's heads, which a fast path would pass over."""

import logging
from collections.abc import Iterable

from mmengine.logging import print_log
from torch import nn


def is_patched(function: object) -> bool:
    """Whether a method of mmdet's or ours has been swapped out, as mmdeploy's rewriters do."""
    package = getattr(function, "__module__", "").partition(".")[0]
    return package not in ("mmdet", "mmdet_ext")


def overridden_method(module: nn.Module, base: type, names: Iterable[str]) -> str | None:
    """The first of ``base``'s named methods that a subclass, the instance or a patch replaces."""
    for name in names:
        function = getattr(type(module), name)
        if name in vars(module) or function is not getattr(base, name) or is_patched(function):
            return f"{type(module).__name__}.{name}"
    return None


def log_stock_path(module: nn.Module, work: str, cause: str) -> None:
    """Say, once for each head and cause, that ``work`` such as "its loss" runs on mmdet's code."""
    logged_causes = vars(module).setdefault("_logged_stock_causes", set())
    if cause not in logged_causes:
        logged_causes.add(cause)
        print_log(
            f"{type(module).__name__} leaves {work} to mmdet's own code, at mmdet's speed, "
            f"because of {cause}.",
            logger="current",
            level=logging.WARNING,
        )
