"""Data sets, transforms and evaluation."""

from mmdet_ext.data.crop import RandomCenterCropPad
from mmdet_ext.data.masked_coco import MaskedCocoDataset
from mmdet_ext.data.metric import FastCocoMetric

__all__ = ["FastCocoMetric", "MaskedCocoDataset", "RandomCenterCropPad"]
