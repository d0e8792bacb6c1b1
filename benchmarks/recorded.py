"""The files of recorded results, ``NAME.KIND.json``, where the kind is such as ``cpu``.

A file has a ``device``, a ``torch`` version and ``rows``. A row has its name under ``Work``, and
its figures. One that was measured elsewhere than the file says has its own device and torch.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

RESULTS = Path(__file__).parent / "results"


class Machine(NamedTuple):
    device: str
    torch: str

    def __str__(self) -> str:
        return f"{self.device}, torch {self.torch}"


class Row(NamedTuple):
    figures: dict[str, float]
    machine: Machine


def result_file(name: str, kind: str = "cpu") -> Path:
    return RESULTS / f"{name}.{kind}.json"


def result_files() -> list[Path]:
    """Every file, with each benchmark's plain ``cpu`` before its other kinds."""
    return sorted(RESULTS.glob("*.json"), key=lambda file: file.stem)


def read_rows(file: Path) -> dict[str, Row]:
    """The rows by their names. There are none before the first is recorded."""
    if not file.exists():
        return {}
    result = json.loads(file.read_text(encoding="utf-8"))
    rows = {}
    for stored in result["rows"]:
        title = stored.pop("Work")
        device = stored.pop("device", result["device"])
        torch = stored.pop("torch", result["torch"])
        rows[title] = Row(stored, Machine(device, torch))
    return rows


def record_row(file: Path, title: str, row: Row) -> None:
    """Store a row in the place of its namesake, or else last."""
    _write_rows(file, read_rows(file) | {title: row}, row.machine)


def arrange_rows(file: Path, titles: Sequence[str], machine: Machine, keep_others: bool) -> None:
    """Put the rows in the order of ``titles``. Other rows come last, or are dropped."""
    rows = read_rows(file)
    listed = {title: rows[title] for title in titles if title in rows}
    _write_rows(file, listed | rows if keep_others else listed, machine)


def _write_rows(file: Path, rows: dict[str, Row], machine: Machine) -> None:
    stored = []
    for title, row in rows.items():
        own_machine = {} if row.machine == machine else row.machine._asdict()
        stored.append({"Work": title, **row.figures, **own_machine})
    text = json.dumps({**machine._asdict(), "rows": stored}, indent=1, ensure_ascii=False)
    draft = file.with_suffix(".draft")  # so that a run that is killed leaves the file whole
    draft.write_text(text + "\n", encoding="utf-8")
    draft.replace(file)
