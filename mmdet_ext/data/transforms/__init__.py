"""Pipeline transforms."""

from mmdet_ext.data.transforms.cached_image import LoadCachedImage
from mmdet_ext.data.transforms.center_crop import RandomCenterCropPad
from mmdet_ext.data.transforms.object_crop import RandomObjectCrop

__all__ = ["LoadCachedImage", "RandomCenterCropPad", "RandomObjectCrop"]
