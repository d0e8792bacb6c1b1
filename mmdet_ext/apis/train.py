"""Training a config in a run's folder."""

from collections.abc import Sequence
from pathlib import Path

from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdet_ext.apis.configs import load_config
from mmdet_ext.engine.run_files import run_history
from mmdet_ext.engine.runner import quiet_runner, resume_if_saved


def train(
    config_file: str | Path,
    run: str | Path,
    resume: bool = False,
    weights: str | Path | None = None,
    hooks: Sequence[Hook] = (),
) -> Runner:
    """Train a config, and evaluate its last epoch.

    Args:
        config_file: Any mmdet config.
        run: The folder for the checkpoints and logs.
        resume: Go on from the last checkpoint in that folder, if there is one.
        weights: A checkpoint whose weights the model starts from, with a new schedule.
        hooks: To run beside the config's.

    Returns:
        The runner, with the trained model.
    """
    config = load_config(config_file)
    config.merge_from_dict(dict(work_dir=str(Path(run).resolve()), resume=resume))
    if resume:
        resume_if_saved(config)
    if weights is not None:
        config.load_from = str(Path(weights).resolve())
        if config.model.get("backbone", {}).get("type") == "TimmBackbone":
            config.model.backbone.pretrained = False  # they would only be overwritten
    runner = quiet_runner(config)
    for hook in hooks:
        runner.register_hook(hook)
    runner.train()
    evaluated_epochs = [record["step"] for record in run_history(run).evaluations]
    if runner.epoch not in evaluated_epochs:  # it stopped between its last checkpoint and that
        runner.val_loop.run()
    return runner
