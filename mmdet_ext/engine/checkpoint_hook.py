"""Saving checkpoints so that a run may be killed at any moment.

mmengine's hook deletes old checkpoints first, and then writes the new one and the file that names
it in place. Here it keeps deciding what is saved and deleted, but acts on stand-ins: files are
written aside and renamed, and deletions wait until the end.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmdet.registry import HOOKS
from mmengine import hooks as stock
from mmengine.dist import is_main_process
from mmengine.fileio import LocalBackend
from mmengine.runner import Runner

from mmdet_ext.engine.precision import DivergedError
from mmdet_ext.registry import replaces_stock

ASIDE = ".saving"
POINTER = "last_checkpoint"


def _publish(draft: Path, folder: str) -> None:
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    draft.replace(Path(folder, draft.name))


class _Drafts:
    """Stands in for the runner and the file backend during one save."""

    def __init__(self, runner: Runner, backend: LocalBackend) -> None:
        self._runner, self._backend = runner, backend
        self.work_dir = os.path.join(runner.work_dir, ASIDE)
        self.outdated: set[Path] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend if hasattr(self._backend, name) else self._runner, name)

    def remove(self, path: str) -> None:
        self.outdated.add(Path(path).resolve())

    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        for name, weight in self._runner.model.named_parameters():
            if not weight.isfinite().all():
                raise DivergedError(self._runner, f"{name} is not finite")
        draft = Path(out_dir, ASIDE, filename)
        self._runner.save_checkpoint(os.path.join(out_dir, ASIDE), filename, *args, **kwargs)
        if is_main_process():
            target = Path(out_dir, filename)
            target.parent.mkdir(parents=True, exist_ok=True)
            _publish(draft, str(target.parent))
            self.outdated.discard(target.resolve())
            os.makedirs(self.work_dir, exist_ok=True)


@replaces_stock(HOOKS)
class CheckpointHook(stock.CheckpointHook):
    """mmengine's hook with its arguments and files. It never saves weights that are not finite."""

    file_backend: Any

    @contextmanager
    def _drafts(self, runner: Runner) -> Iterator[Any]:
        backend = getattr(self, "file_backend", None)
        if not isinstance(backend, LocalBackend):  # an object store writes whole files by itself
            yield runner
            return
        drafts = self.file_backend = _Drafts(runner, backend)
        try:
            yield drafts
        finally:
            self.file_backend = backend
        if is_main_process():
            if (pointer := Path(drafts.work_dir, POINTER)).exists():
                _publish(pointer, runner.work_dir)
            for path in drafts.outdated:
                # The copy of a run still knows the best checkpoint of the original.
                if path.is_relative_to(Path(self.out_dir).resolve()):
                    path.unlink()
            for folder in (runner.work_dir, self.out_dir):
                shutil.rmtree(Path(folder, ASIDE), ignore_errors=True)

    def _save_checkpoint(self, runner: Runner) -> None:
        with self._drafts(runner) as drafts:
            super()._save_checkpoint(drafts)

    def _save_best_checkpoint(self, runner: Runner, metrics: dict) -> None:
        with self._drafts(runner) as drafts:
            super()._save_best_checkpoint(drafts, metrics)
