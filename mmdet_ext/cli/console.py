"""What the commands share: the terminal."""

import io
import sys
import warnings
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.progress import track
from rich.table import Table

# A file's name need not be UTF-8, and the output's encoding need not have a class's letters.
if isinstance(sys.stdout, io.TextIOWrapper):
    sys.stdout.reconfigure(errors="backslashreplace")

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)  # names stay text


def hide_stack_warnings() -> None:
    """Those of mmdet and its libraries about each other, which a user cannot act on."""
    warnings.filterwarnings("ignore", module=r"(mmdet|mmengine|mmcv|torch|importlib)(\.|$)")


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
