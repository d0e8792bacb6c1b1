"""Fast drop-in detection components for MMDetection. Importing this package registers them."""

from mmdet_ext.stack import require_stack

__version__ = "0.1.0"

require_stack()

from mmengine.logging import print_log  # noqa: E402

from mmdet_ext import checkpoints, data, models  # noqa: E402, F401
from mmdet_ext.registry import REPLACED  # noqa: E402

checkpoints.register_loaders()
print_log(f"mmdet_ext {__version__} replaces mmdet's {', '.join(sorted(REPLACED))}", "current")
