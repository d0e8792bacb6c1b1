"""Small builders that several test files share."""

from pathlib import Path

import mmdet
import torch
from mmdet.structures import DetDataSample
from mmengine import Config
from mmengine.structures import InstanceData

ROOT = Path(__file__).parent.parent
STOCK_CONFIGS = Path(mmdet.__file__).parent / ".mim/configs"


def stock_config(pattern):
    return Config.fromfile(min(STOCK_CONFIGS.glob(pattern)))


def instances(boxes, labels=None):
    boxes = torch.as_tensor(boxes, dtype=torch.float32).view(-1, 4)
    labels = torch.zeros(len(boxes)) if labels is None else torch.as_tensor(labels)
    return InstanceData(bboxes=boxes, labels=labels.long())


def sample(shape, truth, ignore=(), batch_shape=None, **meta):
    """An image's data sample, as the data preprocessor hands it to a head."""
    shapes = dict(img_shape=shape, ori_shape=shape, pad_shape=shape, scale_factor=(1.0, 1.0))
    return DetDataSample(
        metainfo=shapes | dict(batch_input_shape=batch_shape or shape) | meta,
        gt_instances=truth,
        ignored_instances=instances(ignore),
    )


def total(losses):
    """The sum of a loss dict, or of one of its entries."""
    if isinstance(losses, dict):
        return sum(total(value) for name, value in losses.items() if "loss" in name)
    return sum(losses) if isinstance(losses, list) else losses
