"""The runner of our commands, and the lock on its folder."""

import copy
import itertools
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from mmengine import Config
from mmengine.registry import RUNNERS
from mmengine.runner import Runner

from mmdet_ext.engine.pretrained_hook import FilledBackboneHook
from mmdet_ext.engine.run_record import SPLIT_FILE
from mmdet_ext.errors import UserError
from mmdet_ext.whole_files import write_whole

LOCK_FILE = ".lock"
_RUNNER_NUMBERS = itertools.count(1)


@contextmanager
def locked(run: Path) -> Iterator[None]:
    """Be the only process to train in a folder. The system frees the lock of one that dies."""
    lock = FileLock(run / LOCK_FILE)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another process is training in {run}. Stop it, or wait for it.") from None
    try:
        yield
    finally:
        lock.release()


def save_config(config: Config, file: Path) -> None:
    """Write a run's config out in full, as a runner does, but as a whole file or not at all.

    It names the run's split by the folder in which it lies itself, so that the run may move.
    """
    split_path = repr(str((file.parent / SPLIT_FILE).resolve()))
    # mmengine puts the folder's path into the text, and that may hold either kind of quote.
    beside_config = '"""{{ fileDirname }}/' + SPLIT_FILE + '"""'
    write_whole(file, config.pretty_text.replace(split_path, beside_config).encode())


def unformatted_copy(config: Config) -> Config:
    """A copy whose text skips the formatter, which would take a second at each checkpoint."""
    return Config(copy.deepcopy(config.to_dict()), format_python_code=False)


def quiet_runner(config: Config, resume_from: Path | None = None, devices: int = 1) -> Runner:
    """A runner that logs only to its folder, and refuses a backbone that its weights do not fill.

    What it takes to get there is no part of ``runner.cfg``, and the runner saves no config.
    With several ``devices``, this is one of as many processes, which share each batch.
    """
    working = unformatted_copy(config)
    working.log_level = "ERROR"
    working.resume = resume_from is not None
    if resume_from is not None:
        working.load_from = str(resume_from)
    if devices > 1:
        working.launcher = "pytorch"
        working.runner_type = working.get("runner_type", "AnyDeviceRunner")
        working.train_dataloader.batch_size //= devices
    # mmengine hands out one logger and one visualizer for each name, however many runs there are.
    working.experiment_name = f"{Path(config.work_dir).name}_{next(_RUNNER_NUMBERS)}"
    working.merge_from_dict({"visualizer.name": working.experiment_name})
    runner = RUNNERS.build(working) if "runner_type" in working else Runner.from_cfg(working)
    if runner.rank == 0:
        Path(runner.work_dir, f"{runner.timestamp}.py").unlink()
    runner.cfg = unformatted_copy(config)
    for handler in runner.logger.handlers:
        if isinstance(handler, logging.FileHandler):
            handler.setLevel(config.get("log_level", "INFO"))
    runner.register_hook(FilledBackboneHook())
    return runner
