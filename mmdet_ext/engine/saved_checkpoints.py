"""The checkpoints in a folder, by what mmengine wrote about them and never by their file times."""

import re
import zipfile
from pathlib import Path
from typing import Any

from mmengine.runner import CheckpointLoader

LAST_CHECKPOINT = "last_checkpoint"  # mmengine's file that holds the newest checkpoint's path
PICKLE_START = b"\x80"  # torch before 1.6 wrote a pickle, and not a zip file


def is_whole(checkpoint: Path) -> bool:
    """Whether a checkpoint is there and not cut off. A zip file's index is at its end."""
    if not checkpoint.is_file():
        return False
    with checkpoint.open("rb") as file:
        return file.read(1) == PICKLE_START or zipfile.is_zipfile(file)


def file_name(stored_path: str) -> str:
    """The last part of a path that may come from another machine, or from before a move."""
    return re.split(r"[/\\]", stored_path.strip())[-1]


def read_checkpoint(checkpoint: Path) -> dict[str, Any]:
    """Read a checkpoint as the plugin's loader does, but without a line in the log."""
    loader = CheckpointLoader._get_checkpoint_loader(str(checkpoint))
    return loader(str(checkpoint), "cpu")


def last_checkpoint(folder: Path, recorded: str | None = None) -> Path | None:
    """The newest whole checkpoint from which training can go on."""
    pointer = folder / LAST_CHECKPOINT
    # The pointer comes first, since `mim train --resume` moves it and knows of no record.
    names = [file_name(pointer.read_text())] if pointer.is_file() else []
    if recorded:
        names.append(recorded)
    others = [file for file in _by_step(folder, "*.pth") if not file.name.startswith("best_")]
    return next(filter(is_whole, [folder / name for name in names] + others), None)


def best_checkpoint(folder: Path, recorded: str | None = None) -> Path | None:
    """The whole checkpoint with the best score, if one was saved."""
    if recorded and is_whole(folder / recorded):
        return folder / recorded
    bests = list(filter(is_whole, _by_step(folder, "best_*.pth")))
    if len(bests) > 1 and (last := last_checkpoint(folder)):
        runtime_info = read_checkpoint(last).get("message_hub", {}).get("runtime_info", {})
        name = best_name(runtime_info)
        if name and folder / name in bests:
            return folder / name
    return next(iter(bests), None)


def best_name(runtime_info: dict[str, Any]) -> str | None:
    """The checkpoint that a runner's message hub holds for the best, by its first measure."""
    paths = [path for key, path in runtime_info.items() if key.startswith("best_ckpt")]
    return file_name(paths[0]) if paths else None


def _by_step(folder: Path, pattern: str) -> list[Path]:
    """The files from the highest epoch or step in their names down."""

    def step_and_name(file: Path) -> tuple[int, str]:
        numbers = re.findall(r"\d+", file.stem)
        return int(numbers[-1]) if numbers else 0, file.name

    return sorted(folder.glob(pattern), key=step_and_name, reverse=True)
