"""The papers' tables."""

import json
import re
from pathlib import Path

import pytest
import torch
from mmdet.registry import MODELS
from mmengine import Config

import mmdet_ext
from mmdet_ext.analysis.experiments import run
from mmdet_ext.analysis.experiments.tables import TABLES, variant
from mmdet_ext.evaluation.found_and_false import FoundAndFalse
from tests.commands import cli
from tests.runs import stored_config
from tests.support import instances, sample, total


@pytest.mark.parametrize("table", TABLES)
def test_the_rows_differ_and_build_on_a_light_base(table):
    corners = TABLES[table][0].config.startswith("centripetalnet")
    base = stored_config("centripetalnet" if corners else "atss", "run")
    base.model.bbox_head.feat_channels = 32
    models = [variant(base, row, 0).model for row in TABLES[table]]
    assert len(set(map(repr, models))) == len(models)
    assert {MODELS.build(model).bbox_head.num_classes for model in models} == {3}


@pytest.mark.parametrize(
    ("table", "model"), [("selection", "atss"), ("grouping", "centripetalnet")]
)
def test_the_rows_train_on_a_config_of_init(project, table, model):
    cli("init", "shapes", "--model", model)
    base = Config.fromfile(f"shapes_{model}.py")
    samples = [sample((64, 64), instances([[8, 8, 40, 48]]))] * 2
    for row in TABLES[table]:
        detector = MODELS.build(variant(base, row, 0).model)
        assert total(detector.loss(torch.randn(2, 3, 64, 64), samples)).isfinite()


def test_on_the_coco_base_a_row_is_its_shipped_config():
    base = Config.fromfile(mmdet_ext.config_path("atss/atss_r50_fpn_1x_coco.py"))
    row = TABLES["ladder"][2]
    assert variant(base, row, 0).model == Config.fromfile(mmdet_ext.config_path(row.config)).model


@pytest.mark.slow
def test_a_table_is_trained_once_and_shared(project):
    base = stored_config("atss", "run", train_cfg=dict(max_epochs=1))
    base.model.bbox_head.feat_channels = 64
    base.dump("base.py")
    cli("experiment", "anchors", "base.py")
    before = {path: path.stat().st_mtime_ns for path in project.glob("experiments/*/runs/*/*")}
    assert "| k = 19 |" in cli("experiment", "topk", "base.py")
    assert before == {path: path.stat().st_mtime_ns for path in before}
    assert len(list(project.glob("experiments/base/runs/*"))) == 4
    rows = json.loads(Path("experiments/base/topk.json").read_text())
    assert [row["paper"] for row in rows] == ["38.0", "39.3", "38.9"]
    assert "CentripetalHead" in cli("experiment", "grouping", "base.py", code=1)


def test_changed_labels_are_trained_anew_and_no_table_is_lost(project, monkeypatch):
    aps = iter(range(100))
    monkeypatch.setattr(run, "_train", lambda config, folder: dict(AP=next(aps)))
    stored_config("atss", "run").dump("base.py")

    def table(*options):
        output = cli("experiment", "anchors", "base.py", *options)
        rows = json.loads(Path(re.search(r"Wrote (\S+\.json)", output)[1]).read_text())
        return [figures["AP"] for row in rows for figures in row["seeds"]]

    assert table("--seeds", 2) == table("--seeds", 2) == [0, 1, 2, 3]
    assert table() == [0, 2]
    labels = Path("shapes/annotations/train.json")
    labels.write_text(labels.read_text().replace('"category_id": 1', '"category_id": 2', 1))
    assert table() == [4, 5]
    names = sorted(file.stem for file in project.glob("experiments/base/*.json"))
    assert names == ["anchors", "anchors_2", "anchors_3"]


def test_recall_needs_the_class_and_a_false_detection_a_high_score():
    boxes = torch.tensor([[0.0, 0, 10, 10], [20, 20, 30, 30], [50, 50, 60, 60]])
    truth = dict(bboxes=boxes[:2], labels=torch.tensor([0, 0]))
    found = dict(bboxes=boxes, labels=torch.tensor([0, 1, 0]), scores=torch.tensor([0.1, 0.9, 0.4]))
    metric = FoundAndFalse()
    metric.process(None, [dict(gt_instances=truth, pred_instances=found)])
    assert metric.evaluate(1) == {"pairs/recall": 0.5, "pairs/false": 1}
