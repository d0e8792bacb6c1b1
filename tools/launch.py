"""Starts ``mmdet-ext`` without importing torch and mmdet, which each command does if it must."""

import atexit
import gc
import os
import sys


def main() -> None:
    os.environ["MMDET_EXT_REGISTER_LATER"] = "1"
    atexit.register(gc.freeze)  # else Python spends a second on torch's objects as it exits
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    from mmdet_ext.cli.main import main

    main()
