"""Saving checkpoints so that a run may be killed at any moment.

mmengine's hook deletes old checkpoints first, and then writes the new one and the file that names
it in place. Here it keeps deciding what is saved and deleted, but acts on stand-ins: checkpoints
are written aside and renamed, and deletions wait until the end.
"""

import os
import shutil
from pathlib import Path
from typing import Any

from mmengine.dist import barrier, is_main_process
from mmengine.fileio import LocalBackend
from mmengine.runner import Runner

from mmdet_ext.engine.saved_checkpoints import LAST_CHECKPOINT

DRAFT_FOLDER = ".saving"


class DeferringBackend(LocalBackend):
    """Stands in for the hook's file backend. It only notes what it is told to delete."""

    def __init__(self) -> None:
        self.outdated: set[Path] = set()

    def remove(self, filepath: str | Path) -> None:
        self.outdated.add(Path(filepath).resolve())

    def rmtree(self, dir_path: str | Path) -> None:
        self.outdated.add(Path(dir_path).resolve())


class DraftingRunner:
    """Stands in for the runner during one save into ``out_dir``, which ``finish`` completes."""

    def __init__(self, runner: Runner, out_dir: str) -> None:
        self._runner = runner
        self._out_dir = Path(out_dir).resolve()
        self.backend = DeferringBackend()
        # The hook writes the pointer to the last checkpoint here. A killed run's may be cut off.
        self.work_dir = os.path.join(runner.work_dir, DRAFT_FOLDER)
        if is_main_process():
            Path(self.work_dir, LAST_CHECKPOINT).unlink(missing_ok=True)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)

    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        """Let the runner save aside, and move what it wrote into place: a file or a folder."""
        draft_dir = Path(out_dir, DRAFT_FOLDER, "checkpoint")
        if is_main_process():
            shutil.rmtree(draft_dir, ignore_errors=True)  # what a killed run left is not whole
            draft_dir.mkdir(parents=True)
            os.makedirs(self.work_dir, exist_ok=True)
        # Under some runners, such as DeepSpeed's, each process writes a part.
        barrier()
        self._runner.save_checkpoint(str(draft_dir), filename, *args, **kwargs)
        barrier()
        if is_main_process():
            target = Path(out_dir, filename)
            for draft in list((draft_dir / filename).parent.iterdir()):
                _publish(draft, target.parent)
            self.backend.outdated.discard(target.resolve())

    def finish(self) -> None:
        """Point to the new checkpoint, and only then delete the outdated ones."""
        if not is_main_process():
            return
        pointer = Path(self.work_dir, LAST_CHECKPOINT)
        if pointer.exists():
            _publish(pointer, Path(self._runner.work_dir))
        for path in self.backend.outdated:
            # The copy of a run still knows the best checkpoint of the original.
            if not path.is_relative_to(self._out_dir):
                continue
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        shutil.rmtree(self.work_dir, ignore_errors=True)
        shutil.rmtree(self._out_dir / DRAFT_FOLDER, ignore_errors=True)


def _publish(draft: Path, folder: Path) -> None:
    """Flush a file or a folder to the disk, and rename it into ``folder``."""
    for path in (draft, *draft.rglob("*")):
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
    folder.mkdir(parents=True, exist_ok=True)
    target = folder / draft.name
    if target.is_dir():  # a rename cannot replace a folder
        target.replace(draft.with_name(f"{draft.name}.old"))
    draft.replace(target)
