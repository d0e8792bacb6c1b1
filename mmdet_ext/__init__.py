"""Fast drop-in detection components for MMDetection. Importing this package registers them."""

import os
from functools import cache
from pathlib import Path

from mmdet_ext.stack import require_stack

__version__ = "0.1.0"


def config_path(name: str) -> str:
    """Where a shipped config is, given its path under ``configs/``; for a config's ``_base_``."""
    package = Path(__file__).parent
    folder = next(p for p in (package / "configs", package.parent / "configs") if p.is_dir())
    if not (folder / name).is_file():
        raise FileNotFoundError(f"mmdet_ext ships no config {name!r}. Its configs are in {folder}.")
    return str(folder / name)


@cache
def register() -> None:
    require_stack()
    from mmengine.logging import print_log

    from mmdet_ext import models  # noqa: F401
    from mmdet_ext.data import dataset, transforms  # noqa: F401
    from mmdet_ext.engine import checkpoints
    from mmdet_ext.evaluation import metric  # noqa: F401
    from mmdet_ext.registry import REPLACED

    checkpoints.register_loaders()
    print_log(f"mmdet_ext {__version__} replaces mmdet's {', '.join(sorted(REPLACED))}", "current")


# The command line puts this off: `check` needs no torch, and `doctor` must run on a broken stack.
if not os.environ.pop("MMDET_EXT_REGISTER_LATER", ""):
    register()
