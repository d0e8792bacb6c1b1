"""The registered classes' sections, from the registries, the constructors and the docstrings."""

import dataclasses
import inspect
from collections.abc import Mapping
from inspect import Parameter
from typing import Any

import mmengine.registry
from mmengine.registry import Registry

from mmdet_ext.models import CentripetalHead
from mmdet_ext.models.corner.settings import DecodeConfig
from mmdet_ext.registry import REPLACED
from tools.reference.docstrings import Docstring
from tools.reference.functions import entries_table
from tools.reference.markdown import literal, table

# The classes that read their test_cfg into a dataclass.
TEST_CFGS: dict[type, type] = {CentripetalHead: DecodeConfig}


class DescriptionError(ValueError):
    """A docstring and its constructor do not name the same arguments."""


def registered_classes() -> dict[str, dict[str, type]]:
    """Our classes by their name in a config, under their registry's. The fullest comes first.

    mmengine's registries have them all, since the plugin shares them with every scope.
    """
    found = {}
    for registry_name, registry in sorted(vars(mmengine.registry).items()):
        if not isinstance(registry, Registry):
            continue
        entries = sorted(registry.module_dict.items())
        if ours := {name: cls for name, cls in entries if _package(cls) == "mmdet_ext"}:
            found[registry_name] = ours
    return dict(sorted(found.items(), key=lambda item: -len(item[1])))


def class_section(name: str, cls: type) -> list[str]:
    """The blocks on the class that a config names ``name``."""
    docstring = Docstring.parse(cls.__doc__)
    source = f"{cls.__module__.replace('.', '/')}.py"
    origin = f"It is defined in [`{source}`](../{source})."
    if name in REPLACED:
        origin += " It replaces stock's class of this name."
    blocks = [f"### `{name}`", *docstring.paragraphs, origin, *constructor_keys(cls)]
    if settings := TEST_CFGS.get(cls):
        descriptions = Docstring.parse(settings.__doc__).descriptions("Attributes")
        blocks.append(f"These are the keys of its `test_cfg`, which `{settings.__name__}` holds.")
        blocks += _keys_table(settings, descriptions)
    return blocks + entries_table(docstring, "Attributes", column="Attribute")


def constructor_keys(cls: type) -> list[str]:
    """A table of the keys that a config may give the class, or a line on whose keys they are."""
    owner = next(base for base in cls.__mro__ if "__init__" in vars(base))
    if _package(owner) in ("mmdet", "mmcv", "mmengine"):
        return [f"Its keys are those of {_package(owner)}'s `{owner.__name__}`."]
    if owner is object:
        return ["It takes no keys."]
    descriptions = Docstring.parse(owner.__doc__).descriptions("Args")
    return _keys_table(owner, descriptions) or ["It takes no keys."]


def _keys_table(cls: type, descriptions: Mapping[str, str]) -> list[str]:
    defaults = _defaults(cls)
    if missing := [key for key in defaults if not descriptions.get(key)]:
        raise DescriptionError(f"The docstring of {cls.__name__} does not describe {missing}.")
    if unknown := [key for key in descriptions if key not in defaults]:
        raise DescriptionError(f"The docstring of {cls.__name__} describes {unknown}, not taken.")
    rows = []
    for key, default in defaults.items():
        shown = "required" if default is Parameter.empty else f"`{literal(default)}`"
        rows.append((f"`{key}`", shown, descriptions[key]))
    return table(["Key", "Default", "Meaning"], rows)


def _defaults(cls: type) -> dict[str, Any]:
    parameters = inspect.signature(cls).parameters
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    if dataclasses.is_dataclass(cls):
        for field in dataclasses.fields(cls):
            if field.init and field.default_factory is not dataclasses.MISSING:
                defaults[field.name] = field.default_factory()
    return defaults


def _package(cls: type) -> str:
    return cls.__module__.partition(".")[0]
