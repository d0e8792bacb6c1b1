"""The configs of a model and its pipeline as plain data that is safe to build.

mmengine's registries import and call whatever dotted name a ``type`` gives, mmcv evaluates the
``type`` of an NMS, and some of mmdet's own classes read files. None of that is let through.
Classes also make a ``type`` of other arguments, and mmengine writes keys into a config's file
unescaped, so every key and every other text must be a plain word.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from mmdet.registry import MODELS, TASK_UTILS, TRANSFORMS
from mmengine.registry import Registry

from mmdet_ext.errors import UserError

PLAIN_WORD = re.compile(r"[\w-]*")
TIMM_NAME = re.compile(r"[\w.-]+")  # a ``model_name``, whose weights' tag comes after a dot
PADDING_MODES = ("zeros", "circular", "zero", "reflect", "replicate")  # mmcv imports any other
# The arguments that a registry resolves.
TYPE_KEYS = ("type", "conv_type", "resize_type")
# The types that no registry resolves, by the key under which their config stands.
PLAIN_TYPES = dict(nms=("nms", "soft_nms"), roi_layer=("RoIAlign", "RoIPool"))
# The arguments that name weights, packages or storage to fetch from.
FETCHING_KEYS = ("init_cfg", "pretrained", "_scope_", "backend_args", "file_client_args")
# The modules whose classes run a config, evaluate an argument, read a file or download.
FETCHING_MODULES = (
    "mmdet.datasets.transforms.text_transformers",
    "mmdet.models.dense_heads.atss_vlfusion_head",
    "mmdet.models.detectors.d2_wrapper",
    "mmdet.models.detectors.glip",
    "mmdet.models.detectors.grounding_dino",
    "mmdet.models.detectors.kd_one_stage",
    "mmdet.models.detectors.lad",
    "mmdet.models.language_models",
    "mmdet.models.task_modules.tracking",
)


class UnsafePartError(UserError, ValueError):
    """A config names something that a model file may not build."""


def without_fetching(cfg: Any) -> Any:
    """A copy of a config, without the arguments that would fetch weights or import packages."""
    if isinstance(cfg, Mapping):
        plain = {key: without_fetching(value) for key, value in cfg.items()}
        plain = {key: value for key, value in plain.items() if key not in FETCHING_KEYS}
        if isinstance(plain.get("type"), type):  # as in a lazy-import config
            plain["type"] = plain["type"].__name__
        return plain
    if isinstance(cfg, list):
        return [without_fetching(item) for item in cfg]
    if isinstance(cfg, tuple):
        return tuple(without_fetching(item) for item in cfg)
    return cfg


def require_registered_parts(model: Mapping, test_pipeline: Sequence[Mapping]) -> None:
    """Raise ``UnsafePartError`` unless building these only calls registered, harmless classes."""
    _check(model, "model", [MODELS, TASK_UTILS])
    _check(test_pipeline, "test_pipeline", [TRANSFORMS])


def _check(cfg: Any, where: str, registries: list[Registry]) -> None:
    if isinstance(cfg, list | tuple):
        for ind, item in enumerate(cfg):
            _check(item, f"{where}.{ind}", registries)
    elif isinstance(cfg, Mapping):
        for key, value in cfg.items():
            if key in FETCHING_KEYS or not isinstance(key, str) or not PLAIN_WORD.fullmatch(key):
                raise UnsafePartError(f"{where} has the argument {key!r}")
            if key in TYPE_KEYS:
                _check_type(value, where, registries)
            else:
                _check(value, f"{where}.{key}", registries)
    elif isinstance(cfg, str):
        _check_text(cfg, where)
    elif not isinstance(cfg, int | float | None):
        raise UnsafePartError(f"{where} is a {type(cfg).__name__}, which is not plain data")


def _check_text(text: str, where: str) -> None:
    key = where.rpartition(".")[2]
    if key == "padding_mode" and text not in PADDING_MODES:
        raise UnsafePartError(f"{where} is {text!r}, not one of {PADDING_MODES}")
    pattern = TIMM_NAME if key == "model_name" else PLAIN_WORD
    if not pattern.fullmatch(text):
        raise UnsafePartError(f"{where} is {text!r}, which could name a function or a file")


def _check_type(name: Any, where: str, registries: list[Registry]) -> None:
    key = where.rpartition(".")[2]
    if key in PLAIN_TYPES:
        if name not in PLAIN_TYPES[key]:
            raise UnsafePartError(f"{where} has the type {name!r}, not one of {PLAIN_TYPES[key]}")
        return
    part = _registered(name, registries) if isinstance(name, str) else None
    if part is None:
        raise UnsafePartError(
            f"{where} has the type {name!r}, which is not registered (for a class of your own, "
            "import its module first)"
        )
    if part.__module__.startswith(FETCHING_MODULES):
        raise UnsafePartError(f"{where} is a {name}, which reads or runs other files")


def _registered(name: str, registries: list[Registry]) -> Any:
    """The class of a name, looked up without the import that ``Registry.get`` falls back on."""
    name = name.removeprefix("mmdet.")
    if "." in name:
        return None
    for registry in registries:
        registry.import_from_location()
        for table in (registry.module_dict, registry.root.module_dict):
            if name in table:
                return table[name]
    return None
