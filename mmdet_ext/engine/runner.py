"""mmengine's runner, able to run several processes without a GPU too."""

import logging
from pathlib import Path
from typing import Any

import torch.distributed
from mmengine import Config
from mmengine.device import get_device
from mmengine.dist import is_distributed
from mmengine.registry import RUNNERS  # the one that mmdet's train.py asks
from mmengine.runner import Runner
from torch import nn

from mmdet_ext.engine.checkpoint_hook import POINTER


@RUNNERS.register_module(force=True)
class AnyDeviceRunner(Runner):
    """Differs from ``Runner`` only under the ``pytorch`` launcher on a CPU, where that fails."""

    def setup_env(self, env_cfg: dict) -> None:
        if self.launcher == "pytorch" and get_device() == "cpu" and not is_distributed():
            torch.distributed.init_process_group("gloo")
        super().setup_env(env_cfg)

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        if self.distributed and get_device() == "cpu":
            unused = self.cfg.get("find_unused_parameters", False)
            usual = dict(broadcast_buffers=False, find_unused_parameters=unused)
            model_wrapper_cfg = dict(model_wrapper_cfg or usual, device_ids=None)
        return super().wrap_model(model_wrapper_cfg, model)


def resume_if_saved(config: Config) -> None:
    """Make the config go on from the last checkpoint in its work folder, if there is one."""
    pointer = Path(config.work_dir, POINTER)
    config.resume = pointer.exists()
    if config.resume:  # mmengine stored its whole path, which is wrong once the run has been moved
        config.load_from = str(pointer.with_name(Path(pointer.read_text()).name))


def quiet_runner(config: Config) -> Runner:
    """A runner that logs to its own folder alone, however many the process has made."""
    level, config.log_level = config.get("log_level", "INFO"), "ERROR"  # while it prints the config
    # mmengine hands out one visualizer, and so one file of scalars, for each name.
    config.merge_from_dict({"visualizer.name": config.work_dir})
    runner = RUNNERS.build(config) if "runner_type" in config else Runner.from_cfg(config)
    for handler in runner.logger.handlers:
        if isinstance(handler, logging.FileHandler):
            handler.setLevel(level)
    return runner
