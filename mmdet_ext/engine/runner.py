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

from mmdet_ext.engine.pretrained_hook import FilledBackboneHook
from mmdet_ext.engine.saved_checkpoints import LAST_CHECKPOINT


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


def resume_if_saved(config: Config) -> None:
    """Make the config go on from the last checkpoint in its work folder, if there is one."""
    pointer = Path(config.work_dir, LAST_CHECKPOINT)
    config.resume = pointer.exists()
    if config.resume:  # mmengine stored its whole path, which is wrong once the run has been moved
        config.load_from = str(pointer.with_name(Path(pointer.read_text()).name))


def quiet_runner(config: Config) -> Runner:
    """The runner of our commands, which refuses a backbone that its weights do not fill.

    It logs to its own folder alone, however many runners the process has made.
    """
    log_level = config.get("log_level", "INFO")
    config.log_level = "ERROR"  # while it prints the config
    # mmengine hands out one visualizer, and so one file of scalars, for each name.
    config.merge_from_dict({"visualizer.name": config.work_dir})
    runner = RUNNERS.build(config) if "runner_type" in config else Runner.from_cfg(config)
    for handler in runner.logger.handlers:
        if isinstance(handler, logging.FileHandler):
            handler.setLevel(log_level)
    runner.register_hook(FilledBackboneHook())
    return runner
