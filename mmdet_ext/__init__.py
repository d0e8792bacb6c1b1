"""Fast drop-in detection components for MMDetection. Importing this package registers them."""

import os
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmdet_ext.stack import require_stack

if TYPE_CHECKING:
    from mmdet_ext.apis.evaluate import evaluate as evaluate
    from mmdet_ext.apis.train import train as train
    from mmdet_ext.predict import Detector as Detector

__version__ = "0.1.0"

LAZY_NAMES = dict(
    train="mmdet_ext.apis.train", evaluate="mmdet_ext.apis.evaluate", Detector="mmdet_ext.predict"
)


def config_path(name: str) -> str:
    """Where a shipped config is, for a config's ``_base_``.

    Args:
        name: Its path under ``configs/``, such as ``atss/atss_r18_fpn_bccd.py``.

    Returns:
        Its absolute path.
    """
    package = Path(__file__).parent
    folder = package / "configs"
    if not folder.is_dir():  # in a checkout, they lie beside the package
        folder = package.parent / "configs"
    if not (folder / name).is_file():
        raise FileNotFoundError(f"mmdet_ext ships no config {name!r}. Its configs are in {folder}.")
    return str(folder / name)


def use_in(config_variables: dict[str, Any]) -> None:
    """Put a config in mmengine's lazy-import style on our classes.

    Such a config imports stock's classes itself, and mmengine ignores its ``custom_imports``.
    Make this its last line: ``__import__("mmdet_ext").use_in(globals())``.

    Args:
        config_variables: The config's ``globals()``, which are changed in place.
    """
    register()
    from mmdet_ext.registry import name_replaced_types

    for name, value in config_variables.items():
        if not name.startswith("__"):
            name_replaced_types(value)
    # For the copy that mmengine saves in the work folder, which is in the plain style.
    custom_imports = config_variables.setdefault("custom_imports", {})
    imports = custom_imports.get("imports") or []
    imports = [imports] if isinstance(imports, str) else list(imports)
    custom_imports["imports"] = imports if __name__ in imports else [*imports, __name__]


def __getattr__(name: str) -> Any:
    """``train``, ``evaluate`` and ``Detector``, which a config's import need not wait for."""
    if name not in LAZY_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    register()
    return getattr(import_module(LAZY_NAMES[name]), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *LAZY_NAMES])


@cache
def register() -> None:
    """Register our classes and checkpoint loaders, once. Importing the package does this."""
    require_stack()
    from mmdet_ext import models  # noqa: F401
    from mmdet_ext.data import dataset, sampler, transforms  # noqa: F401
    from mmdet_ext.engine import checkpoints
    from mmdet_ext.evaluation import found_and_false, metric  # noqa: F401
    from mmdet_ext.registry import share_with_other_scopes

    share_with_other_scopes()
    checkpoints.register_loaders()


def _log_replacements() -> None:
    from mmengine.logging import print_log

    from mmdet_ext.registry import REPLACED

    print_log(
        f"mmdet_ext {__version__} replaces mmdet's {', '.join(sorted(REPLACED))} where a config "
        "gives the name as a string. A config that imports mmdet's own class keeps that class.",
        logger="current",
    )


# The command line puts this off: `check` needs no torch, and `doctor` must run on a broken stack.
if not os.environ.pop("MMDET_EXT_REGISTER_LATER", ""):
    register()
    _log_replacements()
