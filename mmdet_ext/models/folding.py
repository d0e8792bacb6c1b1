"""mmcv's and mmdet's blocks with each frozen batch norm folded into the convolution before it.

A norm in evaluation mode scales and shifts each channel, which the convolution's weight and bias
can do as well. That spares a pass over the map, and a map that autograd would keep. The fold is
made anew in each pass, so the norm's parameters still learn.
"""

from typing import Any

import torch
from mmcv.cnn import ConvModule
from mmdet.models.backbones import resnet, resnext
from mmengine.model.utils import _BatchNormXd
from torch import Tensor, nn

from mmdet_ext.models.channels_last import suits_channels_last
from mmdet_ext.models.overrides import is_patched, is_plain_layer
from mmdet_ext.ops.conv import FastConv2d, runs_eagerly_on_cpu

BATCH_NORMS = (nn.BatchNorm2d, nn.SyncBatchNorm, _BatchNormXd)


def _conv_norm(conv: Any, norm: Any, feat: Tensor) -> Tensor:
    """``norm(conv(feat))``, as one convolution if that gives the same and is faster."""
    if not _can_fold(conv, norm, feat):
        return norm(conv(feat))
    scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
    mean = norm.running_mean if conv.bias is None else norm.running_mean - conv.bias
    weight = conv.weight * scale.view(-1, 1, 1, 1)
    return conv._conv_forward(feat, weight, norm.bias - mean * scale)


def _can_fold(conv: Any, norm: Any, feat: Tensor) -> bool:
    if type(conv) is not FastConv2d or type(norm) not in BATCH_NORMS or norm.training:
        return False
    if not norm.affine or norm.running_var is None:
        return False
    # Scaling the weight must cost less than scaling the output.
    num_output_cells = feat.numel() // (feat.shape[1] * conv.stride[0] * conv.stride[1])
    is_cheaper = num_output_cells > conv.weight.numel() // conv.out_channels
    return is_cheaper and is_plain_layer(conv) and is_plain_layer(norm)


def _leaves_to(stock_type: type, x: Tensor) -> bool:
    """Whether a block must run its stock type's ``forward``, which tools may record or patch."""
    return not runs_eagerly_on_cpu(x) or is_patched(stock_type, "forward")


def _shortcut(downsample: Any, feat: Tensor) -> Tensor:
    if downsample is None:
        return feat
    is_usual = type(downsample) is nn.Sequential and len(downsample) >= 2
    if not is_usual or not is_plain_layer(downsample):
        return downsample(feat)
    *poolings, conv, norm = downsample
    for pooling in poolings:
        feat = pooling(feat)
    return _conv_norm(conv, norm, feat)


class FoldedConvModule(ConvModule):
    def forward(self, x: Tensor, activate: bool = True, norm: bool = True) -> Tensor:
        is_usual = self.order == ("conv", "norm", "act") and not self.with_explicit_padding
        if not (is_usual and norm and self.with_norm) or _leaves_to(ConvModule, x):
            return super().forward(x, activate, norm)
        x = _conv_norm(self.conv, self.norm, x)
        return self.activate(x) if activate and self.with_activation else x


class FoldedBasicBlock(resnet.BasicBlock):
    def forward(self, x: Tensor) -> Tensor:
        if self.with_cp or _leaves_to(resnet.BasicBlock, x):
            return super().forward(x)
        out = self.relu(_conv_norm(self.conv1, self.norm1, x))
        out = _conv_norm(self.conv2, self.norm2, out)
        return self.relu(out.add_(_shortcut(self.downsample, x)))


class FoldedBottleneck(resnet.Bottleneck):
    def forward(self, x: Tensor) -> Tensor:
        if self.with_cp or self.with_plugins or _leaves_to(resnet.Bottleneck, x):
            return super().forward(x)
        out = self.relu(_conv_norm(self.conv1, self.norm1, x))
        out = self.relu(_conv_norm(self.conv2, self.norm2, out))
        out = _conv_norm(self.conv3, self.norm3, out)
        return self.relu(out.add_(_shortcut(self.downsample, x)))


class FoldedResNeXtBottleneck(FoldedBottleneck, resnext.Bottleneck):
    pass


class FoldedResNet(resnet.ResNet):
    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        if self.deep_stem or _leaves_to(resnet.ResNet, x):
            return super().forward(x)
        if x.is_contiguous() and suits_channels_last(self):
            # The rest of the model may not take that layout, so it ends here.
            outs = self._run_stages(x.to(memory_format=torch.channels_last))
            return tuple(out.contiguous() for out in outs)
        return self._run_stages(x)

    def _run_stages(self, x: Tensor) -> tuple[Tensor, ...]:
        x = self.maxpool(self.relu(_conv_norm(self.conv1, self.norm1, x)))
        outs = []
        for index, name in enumerate(self.res_layers):
            x = self.get_submodule(name)(x)
            if index in self.out_indices:
                outs.append(x)
        return tuple(outs)


class FoldedResNeXt(FoldedResNet, resnext.ResNeXt):
    pass
