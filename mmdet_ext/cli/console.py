"""What the commands share: the terminal, and names that overwrite nothing."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import track
from rich.table import Table

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)  # names stay text


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table without borders, and its whole numbers with thousands separators."""
    table = Table(*header, box=None)
    for row in rows:
        table.add_row(*(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row))
    console.print(table, soft_wrap=False)
    console.print()


def with_progress(items: Iterable, total: int, title: str) -> Iterable:
    """The items, under a progress bar if the output is a terminal."""
    return track(
        items,
        description=title,
        total=total,
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )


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
