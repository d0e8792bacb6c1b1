"""What has changed in a run's config since a checkpoint, and whether resuming can follow it."""

import re
from collections.abc import Mapping
from typing import Any

from mmengine import Config

from mmdet_ext.engine.quiet_runner import unformatted_copy
from mmdet_ext.engine.stored_config import flat_settings
from mmdet_ext.errors import UserError

# The variables that a runner reads. The others only served to write these.
READ_BY_RUNNER = re.compile(
    r"(train|val|test)_(dataloader|cfg|evaluator)|model|data_preprocessor|optim_wrapper"
    r"|param_scheduler|auto_scale_lr|(default|custom)_hooks|custom_imports|default_scope|env_cfg"
    r"|log_(level|processor)|visualizer|randomness|load_from|resume|work_dir|launcher|compile"
    r"|runner_type|experiment_name|model_wrapper_cfg|find_unused_parameters|sync_bn|tta_.*"
    r"|activation_checkpointing|efficient_conv_bn_eval"
)
# The settings to which a checkpoint's weights, optimizer state and split belong,
BOUND_TO_CHECKPOINT = re.compile(
    r"model\..*|optim_wrapper\.(optimizer\.type|constructor)|train_cfg\.(type|by_epoch)"
    r"|randomness\.seed|train_dataloader\.(dataset\.)+(seed|metainfo\.classes)"
)
# but for these parts of the model.
FREE_IN_MODEL = re.compile(r"model\..*\b(train_cfg|test_cfg|loss_\w+|init_cfg|pretrained)\b.*")
OF_THE_SCHEDULE = re.compile(r"(optim_wrapper|param_scheduler|auto_scale_lr|train_cfg\.max_).*")


def changed_settings(config: Config, trained_text: str) -> dict[str, str]:
    """The new text of each setting that differs from a checkpoint's config, by its dotted name."""
    trained = flat_settings(trained_text)
    if not trained:  # the checkpoint does not tell
        return {}
    current = flat_settings(unformatted_copy(config).pretty_text)
    names = sorted(trained.keys() | current.keys())
    return {name: current.get(name, "") for name in names if trained.get(name) != current.get(name)}


def require_followed(config: Config, changes: Mapping[str, str]) -> None:
    """Refuse the changes that resuming would ignore, or that its checkpoint does not suit."""
    effective = {
        name: text
        for name, text in changes.items()
        if READ_BY_RUNNER.fullmatch(name.partition(".")[0])
    }
    for name, text in changes.items():
        if BOUND_TO_CHECKPOINT.fullmatch(name) and not FREE_IN_MODEL.fullmatch(name):
            raise UserError(
                f"{name} has changed in {config.filename}, but the run's checkpoint belongs to "
                "the old value. Change it back, or start a new run from this one with --from."
            )
        if name not in effective and text and not any(text in new for new in effective.values()):
            raise UserError(
                f"{name} has changed in {config.filename}, but nothing reads it: a run's config "
                "has each value written out wherever it is used. Change it there too, or back."
            )


def changes_schedule(changes: Mapping[str, str]) -> bool:
    return any(OF_THE_SCHEDULE.fullmatch(name) for name in changes)


def require_schedule_to_the_end(config: Config, meta: Mapping[str, Any]) -> None:
    """Refuse to train past the end of a schedule that was written out for the old length."""
    trained = flat_settings(meta.get("cfg", ""))
    max_epochs = config.train_cfg.get("max_epochs", 0)
    old_epochs = int(trained.get("train_cfg.max_epochs", max_epochs))
    if max_epochs <= old_epochs:
        return
    old_iters = old_epochs * meta.get("iter", 0) // max(meta.get("epoch", 0), 1)
    changes = changed_settings(config, meta.get("cfg", ""))
    is_edited = any(name.startswith("param_scheduler") for name in changes)
    schedulers = config.get("param_scheduler") or []
    for scheduler in [schedulers] if isinstance(schedulers, Mapping) else schedulers:
        old_length = old_epochs if scheduler.get("by_epoch", True) else old_iters
        spans = [scheduler[key] for key in ("T_max", "total_steps") if key in scheduler]
        ends = [scheduler.get("end"), *(scheduler.get("begin", 0) + span for span in spans)]
        has_old_milestones = "milestones" in scheduler and not is_edited
        if old_length in ends or has_old_milestones:
            raise UserError(
                f"param_scheduler in {config.filename} has a {scheduler['type']} that ends at "
                f"epoch {old_epochs}, so the epochs up to {max_epochs} would run at its last, low "
                "rate. Give it the new length there."
            )
