"""Resuming a run as its config and its folder now are.

mmengine restores the learning rates and the schedule from the checkpoint, whatever the config
says, and takes the paths in it for true.
"""

from pathlib import Path
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import EpochBasedTrainLoop, Runner

from mmdet_ext.engine.pretrained_hook import skip_pretrained_backbone
from mmdet_ext.engine.saved_checkpoints import file_name, is_whole
from mmdet_ext.errors import UserError


class ResumeHook(Hook):
    """Adapts the checkpoint from which a run goes on.

    Args:
        new_schedule: The config's rates or length have changed. The run then goes on at the rate
            that the new schedule has at this point, as it does when its epochs have other steps.
        new_val: The val split has changed, so that earlier scores no longer count as the best.
    """

    def __init__(self, new_schedule: bool = False, new_val: bool = False) -> None:
        self.new_schedule = new_schedule
        self.new_val = new_val

    def before_run(self, runner: Runner) -> None:
        skip_pretrained_backbone(runner)

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if "message_hub" not in checkpoint:
            raise UserError(
                f"The last checkpoint in {runner.work_dir} has only weights: use --from."
            )
        self._adopt_paths(runner, checkpoint["message_hub"]["runtime_info"])
        meta = checkpoint["meta"]
        trained_iters = meta["iter"]
        if isinstance(runner.train_loop, EpochBasedTrainLoop):
            meta["iter"] = meta["epoch"] * len(runner.train_dataloader)
        if self.new_schedule or meta["iter"] != trained_iters:
            _replay_schedule(runner, meta["epoch"], meta["iter"])
            checkpoint.pop("param_schedulers", None)
            if "optimizer" in checkpoint:
                _take_own_rates(runner, checkpoint["optimizer"])

    def _adopt_paths(self, runner: Runner, runtime_info: dict[str, Any]) -> None:
        """Make a moved or copied run speak of its own checkpoints."""
        has_best = True
        for key in [key for key in runtime_info if key.startswith(("best_ckpt", "last_ckpt"))]:
            path = Path(runner.work_dir, file_name(runtime_info[key]))
            runtime_info[key] = str(path)
            if key.startswith("best_ckpt") and not is_whole(path):
                has_best = False
        if self.new_val or not has_best:
            for key in [key for key in runtime_info if key.startswith("best_score")]:
                del runtime_info[key]


def _replay_schedule(runner: Runner, num_epochs: int, num_iters: int) -> None:
    """Step the new schedulers through the training that is done, since each builds on the rate."""
    schedulers = runner.param_schedulers or []
    iters_per_epoch = num_iters // num_epochs if num_epochs else None
    for iter_ in range(1, num_iters + 1):
        ends_epoch = iters_per_epoch is not None and iter_ % iters_per_epoch == 0
        for scheduler in schedulers:
            if ends_epoch or not scheduler.by_epoch:
                scheduler.step()


def _take_own_rates(runner: Runner, stored: dict[str, Any]) -> None:
    """Keep a stored optimizer's moments, under the runner's rates and other settings."""
    own = runner.optim_wrapper.state_dict()
    own_params = [group["params"] for group in own["param_groups"]]
    if own_params != [group["params"] for group in stored["param_groups"]]:
        raise UserError(
            "optim_wrapper.paramwise_cfg now groups the parameters otherwise than the run's "
            "checkpoint does. Change it back, or start a new run from this one with --from."
        )
    stored.update({key: own[key] for key in ("param_groups", "base_param_settings") if key in own})
