"""The benchmarks run, and the docs show what they and the experiments recorded."""

import importlib
import json

import pytest

from benchmarks.report import table
from mmdet_ext.analysis.experiments.run import markdown
from mmdet_ext.analysis.experiments.tables import TABLES
from tests.support import ROOT

QUICK_ROWS = {
    "functions": "Soft-NMS, G = 10, C = 1",
    "assigner": "1 box",
    "dense": "FCOS: decoding, NMS; 574 boxes",
    "corner": "Targets for 100 boxes",
    "wide": "CentripetalNet: predict; 1 x 63 x 63, G = 1, C = 1",
    "commands": "mmdet-ext --help",
    "data": "FolderDataset, 100 images",
}


def rows_of(name, data, device):
    return dict(importlib.import_module(f"benchmarks.{name}").rows(data, device))


@pytest.mark.parametrize("name", QUICK_ROWS)
def test_a_row_is_measured(data, device, monkeypatch, name):
    if (name, device) == ("data", "cuda"):
        pytest.skip("it runs on the CPU")
    monkeypatch.setattr("benchmarks.measure.LEAST_SECONDS", 0)
    row = rows_of(name, data, device)[QUICK_ROWS[name]]()
    ours, stock, ratio = list(row.values())[:3]
    assert ratio == row["Times faster"] == pytest.approx(stock / ours)
    assert (row.get("Ours, launches", 0) > 0) == (device == "cuda" and name != "commands")


@pytest.mark.parametrize("name", QUICK_ROWS)
def test_the_docs_have_every_row(data, name):
    result = json.loads((ROOT / f"benchmarks/results/{name}.cpu.json").read_text("utf-8"))
    assert {row["Work"] for row in result["rows"]} == set(rows_of(name, data, "cpu"))
    assert table(result) in (ROOT / "docs/benchmarks.md").read_text("utf-8")


@pytest.mark.parametrize("name", TABLES)
def test_the_docs_have_every_experiment(name):
    rows = json.loads((ROOT / f"docs/experiments/{name}.json").read_text("utf-8"))
    assert [row["title"] for row in rows] == [row.title for row in TABLES[name]]
    assert markdown(rows) in (ROOT / "docs/experiments.md").read_text("utf-8")
