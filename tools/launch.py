"""Starts ``mmdet-ext`` without importing torch and mmdet, which each command does if it must."""

import os


def main() -> None:
    os.environ["MMDET_EXT_REGISTER_LATER"] = "1"
    from mmdet_ext.cli.main import main

    main()
