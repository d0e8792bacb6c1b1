"""Writing files that are whole or absent, even on a full disk or when the process is killed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec


@contextmanager
def whole_file(path: str | Path) -> Iterator[Path]:
    """Give a path to write to, which replaces ``path`` only if the block completes."""
    path = Path(path)
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: str | Path, content: bytes) -> None:
    """Write a file through ``whole_file``."""
    with whole_file(path) as draft:
        draft.write_bytes(content)


def write_json(path: str | Path, value: Any) -> None:
    """Write plain data, dataclasses or msgspec's structs as indented JSON."""
    write_whole(path, msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n")
