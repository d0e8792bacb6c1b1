"""Storing a model in the channels-last layout, in which convolutions are faster.

Each layer hands the layout on to the next, and some take it for the usual one: mmcv's operators
then compute wrong values, and ``Tensor.view`` raises. So a model is changed only if every one of
its layers is known to take it.
"""

import torch
from mmcv import cnn
from mmdet.models import backbones, data_preprocessors, dense_heads, detectors, layers, losses
from mmdet.models.backbones import hourglass, resnet, resnext
from mmdet.models.necks import FPN
from mmdet.models.roi_heads import FCNMaskHead
from mmengine import model as mmengine_model
from mmengine.model.utils import _BatchNormXd
from torch import nn

from mmdet_ext.models.overrides import is_plain_layer

# Exact types: a subclass may compute in another way. This package's own layers need no entry.
_KNOWN_TYPES: set[type] = {
    # torch
    nn.Conv2d,
    nn.ConvTranspose2d,
    nn.Linear,
    nn.BatchNorm2d,
    nn.SyncBatchNorm,
    nn.GroupNorm,
    nn.ReLU,
    nn.ReLU6,
    nn.LeakyReLU,
    nn.SiLU,
    nn.GELU,
    nn.Hardswish,
    nn.Sigmoid,
    nn.MaxPool2d,
    nn.AvgPool2d,
    nn.Upsample,
    nn.Identity,
    nn.Sequential,
    nn.ModuleList,
    nn.ModuleDict,
    # mmengine and mmcv
    mmengine_model.Sequential,
    mmengine_model.ModuleList,
    _BatchNormXd,  # what SyncBatchNorm becomes in a single process
    cnn.ConvModule,
    cnn.DepthwiseSeparableConvModule,
    cnn.ConvTranspose2d,
    cnn.Conv2d,
    cnn.Scale,
    # mmdet
    data_preprocessors.DetDataPreprocessor,
    data_preprocessors.BatchFixedSizePad,
    data_preprocessors.BatchSyncRandomResize,
    detectors.SingleStageDetector,
    detectors.RetinaNet,
    detectors.FCOS,
    detectors.ATSS,
    backbones.ResNet,
    backbones.ResNetV1d,
    backbones.ResNeXt,
    backbones.HourglassNet,
    resnet.BasicBlock,
    resnet.Bottleneck,
    resnext.Bottleneck,
    hourglass.HourglassModule,
    layers.ResLayer,
    FPN,
    dense_heads.RetinaHead,
    dense_heads.FCOSHead,
    dense_heads.ATSSHead,
    FCNMaskHead,
    losses.AssociativeEmbeddingLoss,
    losses.CrossEntropyLoss,
    losses.FocalLoss,
    losses.GaussianFocalLoss,
    losses.QualityFocalLoss,
    losses.VarifocalLoss,
    losses.L1Loss,
    losses.SmoothL1Loss,
    losses.IoULoss,
    losses.GIoULoss,
    losses.DIoULoss,
    losses.CIoULoss,
}


def allow_channels_last(layer_type: type[nn.Module]) -> type[nn.Module]:
    """Declare that a type of layer gives the same values in the channels-last layout.

    This covers the type's own code, and neither its subclasses nor the layers inside it.

    Args:
        layer_type: A subclass of ``nn.Module``.

    Returns:
        The same type, so that this also serves as a class decorator.
    """
    _KNOWN_TYPES.add(layer_type)
    return layer_type


def suits_channels_last(module: nn.Module) -> bool:
    """Whether the module and everything in it is known to take the channels-last layout."""
    return all(_is_known(layer) and not _crashes(layer) for layer in module.modules())


def as_channels_last(batch_inputs: torch.Tensor, model: nn.Module) -> torch.Tensor:
    """The batch in that layout, which then carries through the model, if it suits the model."""
    if batch_inputs.is_contiguous(memory_format=torch.channels_last):
        return batch_inputs  # which spares a look at every layer
    if suits_channels_last(model):
        return batch_inputs.contiguous(memory_format=torch.channels_last)
    return batch_inputs


def use_channels_last(model: nn.Module) -> None:
    """Store the model's weights channels-last if that suits it. Its values are kept."""
    if suits_channels_last(model):
        model.to(memory_format=torch.channels_last)


def _is_known(layer: nn.Module) -> bool:
    layer_type = type(layer)
    is_known_type = layer_type in _KNOWN_TYPES or layer_type.__module__.startswith("mmdet_ext.")
    return is_known_type and is_plain_layer(layer)


def _crashes(layer: nn.Module) -> bool:
    """Whether it is a strided 1x1 convolution from under 16 channels.

    In that layout its backward pass crashes the process on a CPU with AVX-512 (torch 2.14).
    """
    if not isinstance(layer, nn.Conv2d):
        return False
    return layer.kernel_size == (1, 1) and layer.stride != (1, 1) and layer.in_channels < 16
