"""Data sets, transforms and evaluation."""

from mmdet_ext.data.crop import RandomCenterCropPad
from mmdet_ext.data.metric import FastCocoMetric
from mmdet_ext.data.named_coco import NamedCocoDataset

__all__ = ["FastCocoMetric", "NamedCocoDataset", "RandomCenterCropPad"]
