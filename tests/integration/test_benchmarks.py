"""The benchmarks run, every row is recorded, and the docs show what the experiments recorded."""

import importlib
import json
from functools import partial

import pytest
import torch

from benchmarks.measure import compare
from benchmarks.recorded import read_rows, result_file
from mmdet_ext.analysis.experiments.run import markdown
from mmdet_ext.analysis.experiments.tables import TABLES
from tests.support import ROOT

QUICK_ROWS = {
    "functions": "Soft-NMS, G = 10, C = 1",
    "assigner": "1 box",
    "dense": "FCOS: decoding, NMS; 574 boxes",
    "whole": "ATSS, ResNet-18, 64 channels; 2 x 480 x 640: prediction",
    "corner": "Targets for 100 boxes",
    "wide": "CentripetalNet: predict; 1 x 63 x 63, G = 1, C = 1",
    "commands": "mmdet-ext --help",
    "data": "FolderDataset, 100 images",
}


def recorded_rows(name):
    return read_rows(result_file(name))


def rows_of(name, data, device):
    return dict(importlib.import_module(f"benchmarks.{name}").rows(data, device))


def test_each_side_gets_its_own_time_and_memory(monkeypatch):
    """On a clock that only the works move."""
    now = [0.0]
    monkeypatch.setattr("mmdet_ext.analysis.timing.time.perf_counter", lambda: now[0])

    def work(seconds, megabytes):
        now[0] += seconds
        torch.ones(megabytes * 1_000_000, dtype=torch.uint8)

    row = compare([partial(work, 0.25, 3), partial(work, 1, 8)], "cpu", calls=2)
    expected = {"Ours, ms": 125, "Stock, ms": 500, "Times faster": 4, "Ours, MB": 3, "Stock, MB": 8}
    assert row == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", ["accuracy", "prediction"])
def test_the_benchmarks_that_train_list_their_recorded_rows(tmp_path, name):
    recorded = set(recorded_rows(name))
    assert recorded and recorded <= set(rows_of(name, tmp_path, "cpu"))


@pytest.mark.slow
@pytest.mark.parametrize("name", QUICK_ROWS)
def test_a_row_is_measured(data, device, monkeypatch, name):
    if (name, device) == ("data", "cuda"):
        pytest.skip("it runs on the CPU")
    monkeypatch.setattr("benchmarks.measure.LEAST_SECONDS", 0)
    row = rows_of(name, data, device)[QUICK_ROWS[name]]()
    assert set(recorded_rows(name)[QUICK_ROWS[name]].figures) <= set(row)
    assert (row.get("Ours, launches", 0) > 0) == (device == "cuda" and name != "commands")


@pytest.mark.parametrize("name", QUICK_ROWS)
def test_every_row_is_recorded(data, name):
    assert set(recorded_rows(name)) == set(rows_of(name, data, "cpu"))


@pytest.mark.parametrize("name", [*TABLES, "selection_24_epochs", "selection_48_epochs"])
def test_the_docs_have_every_experiment(name):
    rows = json.loads((ROOT / f"docs/experiments/{name}.json").read_text("utf-8"))
    assert [row["title"] for row in rows] == [row.title for row in TABLES[name.partition("_")[0]]]
    assert markdown(rows) in (ROOT / "docs/experiments.md").read_text("utf-8")
