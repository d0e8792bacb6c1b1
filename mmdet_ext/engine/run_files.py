"""The files in a run's folder."""

import os
from pathlib import Path

from mmdet_ext.errors import UserError

LAST_CHECKPOINT = "last_checkpoint"  # mmengine's file that holds the newest checkpoint's path


def run_config(run: str | Path) -> Path:
    """The whole config that mmengine saved in a run's folder."""
    configs = sorted(Path(run).glob("*.py"))
    if len(configs) != 1:
        raise UserError(f"{run} is not the folder of a run: it has {len(configs)} configs, not 1.")
    return configs[0]


def run_checkpoint(run: str | Path) -> Path:
    """A run's best checkpoint, or else its newest."""
    checkpoints = list(Path(run).glob("best_*.pth")) or list(Path(run).glob("*.pth"))
    if not checkpoints:
        raise UserError(f"{run} has no checkpoint yet. Go on with: mmdet-ext train --resume {run}")
    return max(checkpoints, key=os.path.getmtime)
