"""A backbone's pretrained weights: refusing those that leave it partly random, or skipping them."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from mmdet_ext.models.whole_weights import CheckpointMismatchError

# What mmdet adds to a classifier's layers, and so ImageNet's weights never hold: the offsets of a
# deformable convolution, and the norm on each output of Swin or ConvNeXt.
ADDED_FOR_DETECTION = re.compile(r"(^|\.)conv_offset\.|^norm\d+\.")
# The attributes in which a ResNet block names its plugins, which are new layers as well.
PLUGIN_LISTS = ("after_conv1_plugin_names", "after_conv2_plugin_names", "after_conv3_plugin_names")


@HOOKS.register_module(force=True)
class FilledBackboneHook(Hook):
    """Stops before training if weights were loaded into the backbone but did not fill it.

    ``depth=34`` over ResNet-18's weights is such a case. A backbone that is given no weights
    trains from scratch.
    """

    priority = "LOWEST"  # after EMAHook has copied the model, which would copy the watchers too

    def __init__(self) -> None:
        self._watchers: list[RemovableHandle] = []
        self._is_filled: dict[str, bool] = {}  # for each parameter that a load has come to

    def before_run(self, runner: Runner) -> None:
        # Backbones load their weights in many ways, but all end in each layer's own loading.
        for name, layer in _backbone(runner).named_modules():
            watcher = partial(self._note_loaded, name, layer)
            self._watchers.append(layer._register_load_state_dict_pre_hook(watcher))

    def before_train(self, runner: Runner) -> None:
        self._stop_watching()
        backbone = _backbone(runner)
        plugins = _plugin_prefixes(backbone)
        unfilled = [
            name
            for name, is_filled in self._is_filled.items()
            if not (is_filled or ADDED_FOR_DETECTION.search(name) or name.startswith(plugins))
        ]
        if unfilled:
            raise CheckpointMismatchError(
                f"The pretrained weights do not fill the backbone, a {type(backbone).__name__}: "
                f"{len(unfilled)} of its {len(self._is_filled)} parameters, from {unfilled[0]} to "
                f"{unfilled[-1]}, are missing or have another shape. Set model.backbone.init_cfg "
                "to weights of this very backbone, or to None to train it from scratch."
            )

    def after_run(self, runner: Runner) -> None:
        self._stop_watching()

    def _stop_watching(self) -> None:
        while self._watchers:
            self._watchers.pop().remove()

    def _note_loaded(
        self,
        layer_name: str,
        layer: nn.Module,
        state_dict: Mapping[str, Tensor],
        prefix: str,
        *unused: Any,
    ) -> None:
        for name, param in layer.named_parameters(recurse=False):
            stored = state_dict.get(prefix + name)
            fits = stored is not None and stored.shape == param.shape
            full_name = f"{layer_name}.{name}".removeprefix(".")
            self._is_filled[full_name] = fits or self._is_filled.get(full_name, False)


def skip_pretrained_backbone(runner: Runner) -> None:
    """Have ``init_weights`` pass over the backbone, and so download nothing."""
    backbone: Any = _backbone(runner)
    backbone.is_init = True


def unwrapped_model(runner: Runner) -> nn.Module:
    """The detector, without its wrapper for several processes."""
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def _backbone(runner: Runner) -> nn.Module:
    """The model's backbone, or an empty module if it has none."""
    return getattr(unwrapped_model(runner), "backbone", nn.Module())


def _plugin_prefixes(backbone: nn.Module) -> tuple[str, ...]:
    prefixes = []
    for block_name, block in backbone.named_modules():
        for plugin_list in PLUGIN_LISTS:
            prefixes += [f"{block_name}.{name}." for name in getattr(block, plugin_list, ())]
    return tuple(prefixes)
