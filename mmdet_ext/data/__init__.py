"""Data sets and transforms."""

from mmdet_ext.data.crop import RandomCenterCropPad

__all__ = ["RandomCenterCropPad"]
