"""A hook that stores a model's convolutions in the layout that their kernels work in."""

import torch
from mmdet.registry import HOOKS
from mmengine import Config
from mmengine.hooks import Hook
from mmengine.model import BaseTTAModel, is_model_wrapper
from mmengine.runner import Runner

from mmdet_ext.models.channels_last import suits_channels_last, use_channels_last


@HOOKS.register_module(force=True)
class ChannelsLastHook(Hook):
    """Saves a CPU from reordering every map and weight at each convolution. Values are kept.

    A model with a layer that is not known to take that layout is left as it is.
    """

    priority = "LOWEST"  # so that it sees what other hooks attach to the model's layers

    def before_run(self, runner: Runner) -> None:
        model = runner.model
        while is_model_wrapper(model) or isinstance(model, BaseTTAModel):
            model = model.module
        if suits_channels_last(model):
            use_channels_last(model)
        else:
            if runner.distributed:  # AnyDeviceRunner chose the layout before any hook had run
                model.to(memory_format=torch.contiguous_format)
            runner.logger.info(
                "ChannelsLastHook leaves the model as it is, since not all of its layers are "
                "known to take the channels-last layout."
            )


def has_channels_last_hook(config: Config) -> bool:
    hooks = [*(config.get("default_hooks") or {}).values(), *(config.get("custom_hooks") or ())]
    hook_types = [hook.get("type") for hook in hooks if isinstance(hook, dict)]
    return ChannelsLastHook.__name__ in hook_types or ChannelsLastHook in hook_types
