"""mmengine's runner, able to run several processes without a GPU too."""

from typing import Any

import torch.distributed
from mmengine.device import get_device
from mmengine.dist import is_distributed
from mmengine.registry import RUNNERS  # the one that mmdet's train.py asks
from mmengine.runner import Runner
from torch import nn


@RUNNERS.register_module(force=True)
class AnyDeviceRunner(Runner):
    """Differs from ``Runner`` only under the ``pytorch`` launcher on a CPU, where that fails."""

    def setup_env(self, env_cfg: dict) -> None:
        if self.launcher == "pytorch" and get_device() == "cpu" and not is_distributed():
            torch.distributed.init_process_group("gloo")
        super().setup_env(env_cfg)

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        if self.distributed and get_device() == "cpu":
            default_cfg = dict(  # what Runner wraps a model with
                broadcast_buffers=False,
                find_unused_parameters=self.cfg.get("find_unused_parameters", False),
            )
            model_wrapper_cfg = dict(model_wrapper_cfg or default_cfg, device_ids=None)
        return super().wrap_model(model_wrapper_cfg, model)
