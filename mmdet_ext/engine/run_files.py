"""The files in a run's folder."""

import shlex
from pathlib import Path

import msgspec

from mmdet_ext.engine.history import HISTORY_FILE, History
from mmdet_ext.engine.migration import history_from_logs, infer_record
from mmdet_ext.engine.run_record import RunRecord, read_record
from mmdet_ext.engine.saved_checkpoints import best_checkpoint, last_checkpoint
from mmdet_ext.errors import UserError


def open_run(run: str | Path) -> RunRecord:
    """What a run of any release, or a work folder of ``mim train``, holds."""
    if not Path(run).is_dir():
        raise UserError(f"{run} is not the folder of a run.")
    return read_record(run) or infer_record(Path(run))


def run_config(run: str | Path) -> Path:
    """The whole config that a run follows."""
    return Path(run, open_run(run).config)


def run_checkpoint(run: str | Path) -> Path:
    """A run's best checkpoint, or else its last whole one."""
    record = open_run(run)
    checkpoint = best_checkpoint(Path(run), record.best) or last_checkpoint(Path(run), record.last)
    if checkpoint is None:
        raise UserError(f"{run} has no checkpoint that is whole. Go on with: {resume_command(run)}")
    return checkpoint


def resume_command(run: str | Path) -> str:
    """What to type in a shell to go on with a run."""
    return shlex.join(["mmdet-ext", "train", "--resume", str(run)])


def run_history(run: str | Path) -> History:
    """A run's losses and APs."""
    path = Path(run, HISTORY_FILE)
    if not path.is_file():
        return history_from_logs(Path(run))
    return msgspec.json.decode(path.read_bytes(), type=History)
