"""Running a table's rows, and recording them."""

import argparse
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from mmengine.logging import MMLogger
from mmengine.registry import init_default_scope

from benchmarks.pages import fill_pages
from benchmarks.recorded import Machine, Row, arrange_rows, record_row, result_file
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
    file = result_file(name, _kind(args.device))
    machine = Machine(device_name(args.device), torch.__version__)
    titles = []
    for title, measure in rows(args.data, args.device):
        titles.append(title)
        if not re.search(args.only, title):
            continue
        torch.manual_seed(0)
        figures = {key: float(f"{value:.{digits}g}") for key, value in measure().items()}
        print(f"{title}: {'; '.join(f'{k} {v:,g}' for k, v in figures.items())}", flush=True)
        if args.record:  # at once, so that a run that is cut short keeps what it has measured
            record_row(file, title, Row(figures, machine))
            fill_pages()
    if args.record and any(re.search(args.only, title) for title in titles):
        arrange_rows(file, titles, machine, keep_others=bool(args.only))
        fill_pages()


def _kind(device: str) -> str:
    kind = torch.device(device).type
    if "ONEDNN_MAX_CPU_ISA" in os.environ:  # a CPU that is held to older instructions
        kind += f"-{os.environ['ONEDNN_MAX_CPU_ISA'].lower()}"
    return kind
