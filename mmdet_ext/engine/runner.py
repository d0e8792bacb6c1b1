"""mmengine's runner, able to run several processes without a GPU too."""

import os
from pathlib import Path
from typing import Any

import torch.distributed
from mmdet.models import SingleStageDetector
from mmengine.device import get_device
from mmengine.dist import is_distributed
from mmengine.model import is_model_wrapper
from mmengine.registry import RUNNERS  # the one that mmdet's train.py asks
from mmengine.runner import Runner
from mmengine.runner.runner import ConfigType
from torch import nn

from mmdet_ext.data.source import require_present
from mmdet_ext.engine.channels_last_hook import has_channels_last_hook
from mmdet_ext.models.channels_last import use_channels_last


@RUNNERS.register_module(force=True)
class AnyDeviceRunner(Runner):
    """Trains as ``Runner`` does, but for several processes and ``compile``.

    It takes the ``pytorch`` launcher on a CPU too, and does a ``ChannelsLastHook``'s work early.
    It also names missing data first, where ``Runner`` would print the whole config before.
    """

    @classmethod
    def from_cfg(cls, cfg: ConfigType) -> Runner:
        sources = _folder_sources(cfg)
        if sources and not any(source.exists() for source in sources):
            require_present(sources[0])
        return super().from_cfg(cfg)

    def setup_env(self, env_cfg: dict) -> None:
        if self.launcher == "pytorch" and get_device() == "cpu" and not is_distributed():
            torch.distributed.init_process_group("gloo")
        super().setup_env(env_cfg)

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        if self.distributed and has_channels_last_hook(self.cfg):
            use_channels_last(model)  # the wrapper lays out its gradients as the weights are now
        if self.distributed and get_device() == "cpu":
            default_cfg = dict(  # what Runner wraps a model with
                broadcast_buffers=False,
                find_unused_parameters=self.cfg.get("find_unused_parameters", False),
            )
            model_wrapper_cfg = dict(model_wrapper_cfg or default_cfg, device_ids=None)
        return super().wrap_model(model_wrapper_cfg, model)

    def _maybe_compile(self, target: str) -> None:
        """Compile a detector's layers and losses, where ``Runner`` compiles the whole step.

        There torch would compile anew for each image's name, and fail on a ``paramwise_cfg``.
        """
        options = self.cfg.get("compile")
        model = self.model.module if is_model_wrapper(self.model) else self.model
        if options in (None, False) or not isinstance(model, SingleStageDetector):
            super()._maybe_compile(target)
            return
        from mmdet_ext.models.dense.compiled import compile_detector

        compile_detector(model, {} if options is True else options)


def _folder_sources(cfg: ConfigType) -> list[Path]:
    """The data that the loaders read, if each has a plain ``FolderDataset``."""
    sources = []
    for loop in ("train", "val", "test"):
        loader = cfg.get(f"{loop}_dataloader")
        if loader is None:
            continue
        dataset = loader.get("dataset") if isinstance(loader, dict) else None
        if not isinstance(dataset, dict) or dataset.get("type") != "FolderDataset":
            return []
        sources.append(Path(os.path.abspath(os.path.expanduser(dataset.get("source", ".")))))
    return sources
