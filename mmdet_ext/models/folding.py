"""mmcv's and mmdet's blocks with each frozen batch norm folded into the convolution before it.

A norm in evaluation mode scales and shifts each channel, which the convolution's weight and bias
can do as well. That spares a pass over the map, and a map that autograd would keep. The fold is
made anew in each pass, so the norm's parameters still learn.
"""

from typing import Any

import torch
from mmcv.cnn import ConvModule
from mmdet.models.backbones import resnet, resnext
from mmdet.models.layers import ResLayer
from mmengine.model.utils import _BatchNormXd
from torch import Tensor, nn

from mmdet_ext.models.channels_last import suits_channels_last
from mmdet_ext.models.overrides import is_patched, is_plain_layer
from mmdet_ext.ops import large_maps
from mmdet_ext.ops.conv import FastConv2d, is_large_map, is_same_size_conv, runs_eagerly_on_cpu

BATCH_NORMS = (nn.BatchNorm2d, nn.SyncBatchNorm, _BatchNormXd)


def _conv_norm(conv: Any, norm: Any, feat: Tensor) -> Tensor:
    """``norm(conv(feat))``, as one convolution if that gives the same and is faster."""
    if _can_fold(conv, norm, feat):
        return conv._conv_forward(feat, *_folded_weight_and_bias(conv, norm))
    output = conv(feat)
    if not _is_large_group_norm(norm, output):
        return norm(output)
    if torch.is_grad_enabled() or type(conv) is not FastConv2d or not is_plain_layer(conv):
        return large_maps.group_norm(output, norm)
    return large_maps.group_norm_(output, norm)


def _max_pool(pool: Any, feat: Tensor) -> Tensor:
    if type(pool) is not nn.MaxPool2d or feat.requires_grad or not is_large_map(feat):
        return pool(feat)
    is_resnets_pool = (
        pool.kernel_size == 3
        and pool.stride == 2
        and pool.padding == 1
        and pool.dilation == 1
        and not pool.ceil_mode
    )
    if is_resnets_pool and is_plain_layer(pool):
        return large_maps.halving_max_pool(feat)
    return pool(feat)


def _folded_weight_and_bias(conv: Any, norm: Any) -> tuple[Tensor, Tensor]:
    scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
    mean = norm.running_mean if conv.bias is None else norm.running_mean - conv.bias
    return conv.weight * scale.view(-1, 1, 1, 1), norm.bias - mean * scale


def _can_fold(conv: Any, norm: Any, feat: Tensor) -> bool:
    if type(conv) is not FastConv2d or type(norm) not in BATCH_NORMS or norm.training:
        return False
    if not norm.affine or norm.running_var is None:
        return False
    # Scaling the weight must cost less than scaling the output.
    num_output_cells = feat.numel() // (feat.shape[1] * conv.stride[0] * conv.stride[1])
    is_cheaper = num_output_cells > conv.weight.numel() // conv.out_channels
    return is_cheaper and is_plain_layer(conv) and is_plain_layer(norm)


def _is_large_group_norm(norm: Any, feat: Tensor) -> bool:
    is_known = type(norm) is nn.GroupNorm and norm.bias is not None
    return is_known and is_large_map(feat) and is_plain_layer(norm)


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
        if self._runs_stock_code(x):
            return super().forward(x)
        out = _conv_norm(self.conv3, self.norm3, self._hidden(x))
        return self.relu(out.add_(_shortcut(self.downsample, x)))

    def forward_in_place(self, x: Tensor, keep_input: bool) -> Tensor:
        """The same without gradients or hooks, written over the shortcut if that is faster."""
        if self._runs_stock_code(x):
            return super().forward(x)
        hidden = self._hidden(x)
        shortcut = _shortcut(self.downsample, x)
        can_overwrite = is_large_map(shortcut) and not (keep_input and shortcut is x)
        can_fuse = type(self.relu) is nn.ReLU and _can_fold(self.conv3, self.norm3, hidden)
        if not (can_overwrite and can_fuse and is_same_size_conv(self.conv3, 1)):
            return self.relu(_conv_norm(self.conv3, self.norm3, hidden).add_(shortcut))
        weight, bias = _folded_weight_and_bias(self.conv3, self.norm3)
        return large_maps.add_conv_relu_(shortcut, hidden, weight, bias)

    def _runs_stock_code(self, x: Tensor) -> bool:
        return self.with_cp or self.with_plugins or _leaves_to(resnet.Bottleneck, x)

    def _hidden(self, x: Tensor) -> Tensor:
        out = self.relu(_conv_norm(self.conv1, self.norm1, x))
        return self.relu(_conv_norm(self.conv2, self.norm2, out))


class FoldedResNeXtBottleneck(FoldedBottleneck, resnext.Bottleneck):
    pass


def _run_stage(stage: Any, x: Tensor) -> Tensor:
    """``stage(x)``. Its blocks share one map, if neither autograd nor a hook could see that."""
    learns = x.requires_grad or any(param.requires_grad for param in stage.parameters())
    if learns and torch.is_grad_enabled():
        return stage(x)
    is_known = type(stage) is ResLayer and suits_channels_last(stage)
    if not is_known or not all(isinstance(block, FoldedBottleneck) for block in stage):
        return stage(x)
    for index, block in enumerate(stage):
        x = block.forward_in_place(x, keep_input=index == 0)
    return x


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
        x = _max_pool(self.maxpool, self.relu(_conv_norm(self.conv1, self.norm1, x)))
        outs = []
        for index, name in enumerate(self.res_layers):
            x = _run_stage(self.get_submodule(name), x)
            if index in self.out_indices:
                outs.append(x)
        return tuple(outs)


class FoldedResNeXt(FoldedResNet, resnext.ResNeXt):
    pass
