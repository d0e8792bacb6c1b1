"""A hook that stores a model's convolutions in the layout that their kernels work in."""

import torch
from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import nn


def suits_channels_last(model: nn.Module) -> bool:
    """False with a strided 1x1 convolution from under 16 channels.

    In that layout its backward pass crashes the process on a CPU with AVX-512 (torch 2.14).
    """
    return not any(
        conv.kernel_size == (1, 1) and conv.stride != (1, 1) and conv.in_channels < 16
        for conv in model.modules()
        if isinstance(conv, nn.Conv2d)
    )


def use_channels_last(model: nn.Module) -> None:
    if suits_channels_last(model):
        model.to(memory_format=torch.channels_last)


@HOOKS.register_module(force=True)
class ChannelsLastHook(Hook):
    """Saves a CPU from reordering every map and weight at each convolution. Values are kept."""

    def before_run(self, runner: Runner) -> None:
        use_channels_last(runner.model)
