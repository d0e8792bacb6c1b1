"""Pipeline transforms."""

from mmdet_ext.data.transforms.center_crop import RandomCenterCropPad

__all__ = ["RandomCenterCropPad"]
