"""Running a table's rows, and the files that hold the results."""

import argparse
import json
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from mmengine.logging import MMLogger
from mmengine.registry import init_default_scope

from mmdet_ext.analysis.timing import device_name

ROOT = Path(__file__).parent.parent
Rows = Iterable[tuple[str, Callable[[], dict]]]  # each row's name, and how to measure it


def run_table(name: str, rows: Callable[[Path, str], Rows], digits: int = 3) -> None:
    """A benchmark's command line. ``rows`` takes the data folder and the device."""
    parser = argparse.ArgumentParser(f"python -m benchmarks.{name}")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data")
    parser.add_argument("--only", default="", help="run the rows whose name matches this pattern")
    parser.add_argument("--record", action="store_true", help="update the results and the docs")
    args = parser.parse_args()
    if args.device.startswith("cuda") and not torch.cuda.is_available():
        parser.exit(message=f"{name}: skipped, since there is no GPU.\n")
    init_default_scope("mmdet")
    MMLogger.get_current_instance().setLevel("WARNING")  # it would list every weight
    measured = []
    for title, measure in rows(args.data, args.device):
        if re.search(args.only, title):
            torch.manual_seed(0)
            figures = {key: float(f"{value:.{digits}g}") for key, value in measure().items()}
            print(f"{title}: {'; '.join(f'{k} {v:,g}' for k, v in figures.items())}", flush=True)
            measured.append({"Work": title} | figures)
    if args.record and measured:
        record(name, measured, args.device, keep_others=bool(args.only))


def table(result: dict) -> str:
    widest = sorted(result["rows"], key=len, reverse=True)
    columns = list(dict.fromkeys(key for row in widest for key in row))
    cells = [[row.get(column, "") for column in columns] for row in result["rows"]]
    text = [[f"{c:,g}" if isinstance(c, float) else c for c in row] for row in cells]
    lines = ["| " + " | ".join(row) + " |" for row in [columns, ["---"] * len(columns), *text]]
    return "\n".join([f"{result['device']}, torch {result['torch']}:", "", *lines])


def record(name: str, rows: list[dict], device: str, keep_others: bool) -> None:
    """Store the rows, and remake their table in the docs."""
    kind = torch.device(device).type
    if "ONEDNN_MAX_CPU_ISA" in os.environ:  # a CPU that is held to older instructions
        kind += f"-{os.environ['ONEDNN_MAX_CPU_ISA'].lower()}"
    path = ROOT / f"benchmarks/results/{name}.{kind}.json"
    if keep_others and path.exists():
        kept = json.loads(path.read_text(encoding="utf-8"))["rows"]
        rows = list({row["Work"]: row for row in [*kept, *rows]}.values())
    result = {"device": device_name(device), "torch": torch.__version__, "rows": rows}
    path.write_text(json.dumps(result, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    stored = sorted(path.parent.glob(f"{name}.*.json"), key=lambda file: file.stem)
    tables = "\n\n".join(table(json.loads(file.read_text(encoding="utf-8"))) for file in stored)
    page = ROOT / "docs/benchmarks.md"
    before, _, after = page.read_text(encoding="utf-8").split(marker := f"<!-- {name} -->")
    page.write_text(f"{before}{marker}\n{tables}\n{marker}{after}", encoding="utf-8")
