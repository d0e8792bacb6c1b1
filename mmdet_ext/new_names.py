"""Names for results that overwrite nothing."""

from pathlib import Path


def unused_name(name: str, *places: tuple[str | Path, str]) -> str:
    """``name``, or with a number after it, that is free in each place: a folder and an ending."""
    candidate = name
    number = 1
    while any(Path(folder, candidate + ending).exists() for folder, ending in places):
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def unused_path(folder: str | Path, name: str, ending: str = "") -> Path:
    """A path in ``folder`` at which there is nothing yet."""
    return Path(folder, unused_name(name, (folder, ending)) + ending)


def new_folder(parent: str, name: str) -> Path:
    """Make a folder in ``parent``, with a number after ``name`` if that is taken."""
    folder = unused_path(parent, name)
    folder.mkdir(parents=True)
    return folder
