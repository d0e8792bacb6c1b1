"""What the benchmarks share: options, steps, and the files that hold the results."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import torch

from mmdet_ext.timing import Work, device_name, peak_megabytes, side_by_side

ROOT = Path(__file__).parent.parent


def options(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data")
    parser.add_argument("--only", default="", help="run the rows whose name matches this pattern")
    parser.add_argument("--record", action="store_true", help="update the results and the docs")
    args = parser.parse_args()
    if args.device.startswith("cuda") and not torch.cuda.is_available():
        parser.exit(message=f"{parser.prog}: skipped, since there is no GPU.\n")
    return args


def compare(
    name: str, works: Sequence[Work], device: str, rounds: int, warm: Sequence[Work] = ()
) -> dict:
    """A row for our work and stock's. The run that measures memory also warms them up."""
    megabytes = [peak_megabytes(work, device) for work in warm or works]
    ours, stock = side_by_side(works, device, rounds)
    print(f"{name}: {stock / ours:.1f} times faster", flush=True)
    return {
        "Work": name,
        "Ours, ms": 1000 * ours,
        "Stock, ms": 1000 * stock,
        "Times faster": stock / ours,
        "Ours, MB": megabytes[0],
        "Stock, MB": megabytes[1],
    }


def train_step(module: torch.nn.Module, inputs: object, samples: list) -> None:
    """Forward, loss and backward."""
    backward(module.loss(inputs, samples))
    module.zero_grad()
    for feature in inputs if isinstance(inputs, list) else ():
        feature.grad = None


@torch.no_grad()
def predict(module: torch.nn.Module, inputs: object, samples: list) -> None:
    module.predict(inputs, samples)


def backward(losses: dict) -> None:
    sum(sum(loss) if isinstance(loss, list) else loss for loss in losses.values()).backward()


def rounded(value: object) -> object:
    return float(f"{value:.3g}") if isinstance(value, float) else value


def table(result: dict) -> str:
    columns = list(dict.fromkeys(key for row in result["rows"] for key in row))
    cells = [[row.get(column, "") for column in columns] for row in result["rows"]]
    text = [[f"{c:,g}" if isinstance(c, float) else str(c) for c in row] for row in cells]
    lines = ["| " + " | ".join(row) + " |" for row in [columns, ["---"] * len(columns), *text]]
    return "\n".join([f"{result['device']}, torch {result['torch']}:", "", *lines])


def report(name: str, rows: list[dict], args: argparse.Namespace) -> None:
    """Print the rows. With --record, store them and remake their table in the docs."""
    rows = [{key: rounded(value) for key, value in row.items()} for row in rows]
    result = {"device": device_name(args.device), "torch": torch.__version__, "rows": rows}
    print(table(result))
    if not args.record:
        return
    path = ROOT / f"benchmarks/results/{name}.{torch.device(args.device).type}.json"
    if args.only and path.exists():
        kept = json.loads(path.read_text())["rows"]
        result["rows"] = list({row["Work"]: row for row in [*kept, *rows]}.values())
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(result, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    stored = sorted(path.parent.glob(f"{name}.*.json"))
    tables = "\n\n".join(table(json.loads(file.read_text(encoding="utf-8"))) for file in stored)
    page = ROOT / "docs/benchmarks.md"
    before, _, after = page.read_text(encoding="utf-8").split(marker := f"<!-- {name} -->")
    page.write_text(f"{before}{marker}\n{tables}\n{marker}{after}", encoding="utf-8")
