"""Configs in mmengine's lazy-import style, and projects with a scope of their own."""

import sys
import types
from pathlib import Path

import mmdet.models
import mmengine.registry
import pytest
from mmdet.registry import MODELS
from mmengine import Config, DefaultScope, Registry
from mmengine.registry import HOOKS, RUNNERS

from mmdet_ext import engine, models
from tests.runs import stored_config

LAZY_BASE = """
from mmdet.models import FPN, ResNet, RetinaHead, RetinaNet
from mmengine.hooks import CheckpointHook

model = dict(
    type=RetinaNet,
    backbone=dict(type=ResNet, depth=18, base_channels=8, out_indices=[3]),
    neck=dict(type=FPN, in_channels=[64], out_channels=8, num_outs=5),
    bbox_head=dict(type=RetinaHead, num_classes=3, in_channels=8, feat_channels=8),
)
default_hooks = dict(checkpoint=dict(type=CheckpointHook))
"""
LAZY_CONFIG = """
from mmengine.config import read_base

with read_base():
    from .base import *

import mmdet.models
from mmdet_ext.engine import FiniteLossHook

model.train_cfg = dict(assigner=dict(type=mmdet.models.task_modules.ATSSAssigner, topk=9))
custom_hooks = [dict(type=FiniteLossHook)]
"""
ONE_LINE = '__import__("mmdet_ext").use_in(globals())\n'


def test_one_line_puts_a_lazy_config_and_its_saved_copy_on_our_classes(project):
    Path("base.py").write_text(LAZY_BASE)
    Path("lazy.py").write_text(LAZY_CONFIG + ONE_LINE)
    lazy = Config.fromfile("lazy.py")
    lazy.dump("saved.py")
    saved = Config.fromfile("saved.py")
    assert saved.custom_imports.imports == ["mmdet_ext"]
    for config in (lazy, saved):
        head = MODELS.build(config.model).bbox_head
        assert type(head) is models.RetinaHead
        assert type(head.assigner) is models.ATSSAssigner
        assert type(HOOKS.build(config.default_hooks.checkpoint)) is engine.CheckpointHook
        assert type(HOOKS.build(config.custom_hooks[0])) is engine.FiniteLossHook


def test_without_that_line_a_lazy_config_keeps_the_classes_that_it_imports(project):
    Path("base.py").write_text(LAZY_BASE)
    Path("lazy.py").write_text(LAZY_CONFIG)
    assert Config.fromfile("lazy.py").model.bbox_head.type is mmdet.models.RetinaHead


@pytest.fixture
def other_scope(monkeypatch):
    """A package whose registries, like mmyolo's, are children of mmengine's and not of mmdet's."""
    monkeypatch.setitem(sys.modules, "other", types.ModuleType("other"))
    monkeypatch.setitem(sys.modules, "other.registry", types.ModuleType("other.registry"))
    for root in vars(mmengine.registry).values():
        if isinstance(root, Registry):
            monkeypatch.setattr(root, "_children", dict(root.children))
            Registry(root.name, parent=root, scope="other")
    return "other"


def test_a_project_with_its_own_scope_trains_on_our_classes(project, other_scope):
    config = stored_config("atss", "run", default_scope=other_scope, train_cfg=dict(max_epochs=1))
    # Such a project names what it takes from mmdet with a prefix, and the rest without one.
    config.model.update(_scope_="mmdet")
    config.model.bbox_head.type = "mmdet.ATSSHead"
    config.default_hooks.checkpoint = dict(type="CheckpointHook")
    config.custom_hooks = [dict(type="FiniteLossHook")]
    config.optim_wrapper.type = "Bfloat16OptimWrapper"
    for loader in (config.train_dataloader, config.val_dataloader):
        for step in loader.dataset.pipeline:
            step.type = f"mmdet.{step.type}"
    config.train_dataloader.pop("batch_sampler", None)

    runner = RUNNERS.build(config)
    runner.train()
    assert DefaultScope.get_current_instance().scope_name == other_scope
    assert type(runner.model.bbox_head) is models.ATSSHead
    ours = {engine.CheckpointHook, engine.FiniteLossHook, engine.ChannelsLastHook}
    assert ours <= {type(hook) for hook in runner.hooks}
    assert Path("run/epoch_1.pth").exists()
