"""What the commands share: the terminal, and names that overwrite nothing."""

from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

from rich.console import Console
from rich.progress import track
from rich.table import Table

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)  # names stay text


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*header, box=None)
    for row in rows:
        table.add_row(*(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row))
    console.print(table, soft_wrap=False)
    console.print()


def with_progress(items: Iterable, total: int, title: str) -> Iterable:
    return track(
        items, title, total, console=console, transient=True, disable=not console.is_terminal
    )


def unused_name(name: str, *places: tuple[str | Path, str]) -> str:
    """``name``, or with a number after it, that is free in each place: a folder and an ending."""
    names = (name if number == 1 else f"{name}_{number}" for number in count(1))
    return next(n for n in names if not any(Path(f, n + end).exists() for f, end in places))


def unused_path(folder: str | Path, name: str, ending: str = "") -> Path:
    return Path(folder, unused_name(name, (folder, ending)) + ending)


def new_folder(parent: str, name: str) -> Path:
    folder = unused_path(parent, name)
    folder.mkdir(parents=True)
    return folder
