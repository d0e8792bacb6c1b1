"""Putting faster subclasses in place of the layers that we know.

Only a layer's class changes. Its parameters, buffers, hooks and name stay, and so do state dicts,
optimizers and copies. Each subclass runs its base's code unless the pass is plain fp32 on a CPU.
"""

from mmcv.cnn import ConvModule
from mmdet.models.backbones import resnet, resnext
from torch import nn

from mmdet_ext.models import folding
from mmdet_ext.ops.conv import FastConv2d

# Exact types: a subclass may compute in another way.
FAST_TYPES: dict[type, type] = {
    nn.Conv2d: FastConv2d,
    ConvModule: folding.FoldedConvModule,
    resnet.BasicBlock: folding.FoldedBasicBlock,
    resnet.Bottleneck: folding.FoldedBottleneck,
    resnext.Bottleneck: folding.FoldedResNeXtBottleneck,
    resnet.ResNet: folding.FoldedResNet,
    resnext.ResNeXt: folding.FoldedResNeXt,
}
STOCK_TYPES = {fast: stock for stock, fast in FAST_TYPES.items()}


def set_fast_layers(model: nn.Module, enabled: bool = True) -> None:
    """Switch a model's known layers to their fast subclasses, or back.

    Args:
        model: Any module. Layers of other types are left as they are.
        enabled: False gives the layers torch's, mmcv's and mmdet's own classes.
    """
    new_types = FAST_TYPES if enabled else STOCK_TYPES
    for layer in model.modules():
        if type(layer) in new_types:
            layer.__class__ = new_types[type(layer)]
