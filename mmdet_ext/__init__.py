"""Fast drop-in detection components for MMDetection. Importing this package registers them."""

import os
from functools import cache

from mmdet_ext.stack import require_stack

__version__ = "0.1.0"


@cache
def register() -> None:
    require_stack()
    from mmengine.logging import print_log

    from mmdet_ext import checkpoints, engine, models  # noqa: F401
    from mmdet_ext.data import crop, dataset, metric  # noqa: F401
    from mmdet_ext.registry import REPLACED

    checkpoints.register_loaders()
    print_log(f"mmdet_ext {__version__} replaces mmdet's {', '.join(sorted(REPLACED))}", "current")


# The command line puts this off: `check` needs no torch, and `doctor` must run on a broken stack.
if not os.environ.pop("MMDET_EXT_REGISTER_LATER", ""):
    register()
