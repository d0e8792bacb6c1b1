"""Noticing a replaced method or a hook, which a fast path would pass over."""

import logging
from collections.abc import Iterable

from mmengine.logging import print_log
from torch import nn

# The hooks that are handed a layer's tensors.
HOOK_KINDS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def is_patched(cls: type, name: str) -> bool:
    """Whether a class's method was written outside its own and its bases' modules.

    That is what mmdeploy's rewriters and other monkey patches do.
    """
    function = getattr(cls, name)
    while _home_of(function).startswith("torch.") and hasattr(function, "__wrapped__"):
        function = function.__wrapped__  # a decorator such as torch.no_grad
    return all(base.__module__ != _home_of(function) for base in cls.__mro__)


def _home_of(function: object) -> str:
    # A wrapper copies a function's __module__, but not the globals of the place that defined it.
    return getattr(function, "__globals__", {}).get("__name__", "")


def overridden_method(module: object, base: type, names: Iterable[str]) -> str | None:
    """The first of ``base``'s named methods that a subclass, the instance or a patch replaces."""
    for name in names:
        is_inherited = getattr(type(module), name) is getattr(base, name)
        if name in vars(module) or not is_inherited or is_patched(base, name):
            return f"{type(module).__name__}.{name}"
    return None


def is_altered(layer: nn.Module) -> bool:
    """Whether a layer has a hook, a method replaced on itself, or a patched ``forward``."""
    if any(getattr(layer, kind) for kind in HOOK_KINDS):
        return True
    layer_type = type(layer)
    for name, value in vars(layer).items():
        if callable(value) and callable(getattr(layer_type, name, None)):
            return True
    return is_patched(layer_type, "forward")


def is_plain_layer(layer: nn.Module) -> bool:
    """Whether a layer is not altered, nor watched by a hook that torch keeps for all layers."""
    has_global_hooks = any(getattr(nn.modules.module, f"_global{kind}") for kind in HOOK_KINDS)
    return not has_global_hooks and not is_altered(layer)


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
