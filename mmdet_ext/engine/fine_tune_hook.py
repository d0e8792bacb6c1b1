"""Starting from a trained model whose classes may be others."""

import os
from typing import Any

from mmdet.registry import HOOKS, MODELS
from mmengine import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor

from mmdet_ext.data.checks import unsafe_text
from mmdet_ext.data.source import refuse
from mmdet_ext.engine.pretrained_hook import skip_pretrained_backbone, unwrapped_model

# The heads whose outputs are the classes for one anchor after another.
PER_ANCHOR_HEADS = ("bbox_head.", "mask_head.")


@HOOKS.register_module(force=True)
class FineTuneHook(Hook):
    """Gives each class the outputs of its namesake in the ``load_from`` weights.

    A new class starts as in an untrained head. The backbone's pretrained weights are not fetched,
    since ``load_from`` replaces them.
    """

    def __init__(self) -> None:
        self._is_training = False

    def before_run(self, runner: Runner) -> None:
        # A test builds no optimizer, and must see the weights as they are.
        self._is_training = not isinstance(runner.optim_wrapper, dict | None)
        if runner.cfg.get("load_from"):
            skip_pretrained_backbone(runner)

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if not self._is_training:
            return
        old_classes = list(checkpoint.get("meta", {}).get("dataset_meta", {}).get("classes", ()))
        classes = list(runner.train_dataloader.dataset.metainfo["classes"])
        if not old_classes or old_classes == classes:
            return
        weights = checkpoint["state_dict"]
        fresh = unwrapped_model(runner).state_dict()
        wider = MODELS.build(with_num_classes(runner.cfg.model, len(classes) + 1)).state_dict()
        for key, weight in fresh.items():
            if key not in weights or wider[key].shape == weight.shape:
                continue
            num_anchors = len(wider[key]) - len(weight)
            old = weights[key]
            fits = old.shape == (num_anchors * len(old_classes), *weight.shape[1:])
            if fits and key.startswith(PER_ANCHOR_HEADS):
                weights[key] = _by_name(old, old_classes, weight, classes)
            else:
                weights[key] = weight


def start_from(config: Config, weights_file: str) -> None:
    """Make a config fine-tune a checkpoint or a model file."""
    config.load_from = os.path.abspath(weights_file)
    refuse(unsafe_text(weights_file, [config.load_from]))
    hooks = config.get("custom_hooks") or []
    hook = dict(type=FineTuneHook.__name__)
    config.custom_hooks = hooks if hook in hooks else [*hooks, hook]


def with_num_classes(cfg: Any, num_classes: int) -> Any:
    """A copy of a model's config in which every head has so many classes."""
    if isinstance(cfg, list | tuple):
        return type(cfg)(with_num_classes(item, num_classes) for item in cfg)
    if not isinstance(cfg, dict):
        return cfg
    copy = type(cfg)({key: with_num_classes(value, num_classes) for key, value in cfg.items()})
    if "num_classes" in copy:
        copy["num_classes"] = num_classes
    return copy


def _by_name(old: Tensor, old_classes: list[str], fresh: Tensor, classes: list[str]) -> Tensor:
    """The fresh outputs (A * C, ...), with the old ones for each class that both have."""
    old = old.unflatten(0, (-1, len(old_classes)))
    new = fresh.clone().unflatten(0, (-1, len(classes)))
    for label, name in enumerate(classes):
        if name in old_classes:
            new[:, label] = old[:, old_classes.index(name)]
    return new.flatten(0, 1)
