"""A hook that stores a model's convolutions in the layout that their kernels work in."""

import torch
from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner


@HOOKS.register_module(force=True)
class ChannelsLastHook(Hook):
    """Saves a CPU from reordering every map and weight at each convolution. Values are kept."""

    def before_run(self, runner: Runner) -> None:
        runner.model.to(memory_format=torch.channels_last)
