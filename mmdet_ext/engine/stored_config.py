"""What the config stored in a checkpoint tells. The text is parsed, and never run."""

import ast
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from mmdet_ext.models.whole_weights import SIGNED_DISTANCES

DEFAULT_CODERS = {
    "FCOSHead": "DistancePointBBoxCoder",
    "ATSSHead": "DeltaXYWHBBoxCoder",
    "RetinaHead": "DeltaXYWHBBoxCoder",
}


def mark_signed_distances(checkpoint: dict[str, Any]) -> None:
    """Note in the state dict whether its head has signed distances, as our heads do on saving.

    This is for the checkpoints without that note: stock's, and this package's earliest.
    """
    state_dict = checkpoint.get("state_dict")
    config_text = checkpoint["meta"].get("cfg")
    if not isinstance(state_dict, dict) or not isinstance(config_text, str):
        return
    metadata = getattr(state_dict, "_metadata", {})
    head_metadata = metadata.get("bbox_head", {})
    if SIGNED_DISTANCES in head_metadata:
        return
    signed_distances = _has_signed_distances(_head_config(config_text))
    if signed_distances is None:
        return
    marked: Any = OrderedDict(state_dict)  # a plain dict takes no attribute
    marked._metadata = OrderedDict(metadata)
    marked._metadata["bbox_head"] = {**head_metadata, SIGNED_DISTANCES: signed_distances}
    checkpoint["state_dict"] = marked


def _has_signed_distances(head: dict[str, ast.expr]) -> bool | None:
    """None for a head of another class, whose code may choose for itself."""
    head_type = _type_name(head)
    if head_type not in DEFAULT_CODERS:
        return None
    coder_type = _type_name(_entries(head.get("bbox_coder"))) or DEFAULT_CODERS[head_type]
    for_every_box = bool(_constant(head.get("positive_for_every_box")))
    return for_every_box and coder_type == "DistancePointBBoxCoder"


def flat_settings(config_text: str) -> dict[str, str]:
    """The text of each value in a config as mmengine prints it, by its dotted name."""
    return dict(_leaves(variables(config_text), prefix=""))


def _leaves(entries: dict[str, ast.expr], prefix: str) -> Iterator[tuple[str, str]]:
    for key, node in entries.items():
        if children := _entries(node):
            yield from _leaves(children, f"{prefix}{key}.")
        else:
            yield prefix + key, ast.unparse(node)


def _head_config(config_text: str) -> dict[str, ast.expr]:
    """The entries of ``model.bbox_head``; none if the config has none."""
    model = _entries(variables(config_text).get("model"))
    return _entries(model.get("bbox_head"))


def variables(config_text: str) -> dict[str, ast.expr]:
    """What a config's text assigns at its top level; nothing if it is not Python."""
    try:
        statements = ast.parse(config_text).body
    except (SyntaxError, ValueError):  # mmengine prints any object that a config holds
        return {}
    assignments = [statement for statement in statements if isinstance(statement, ast.Assign)]
    return {ast.unparse(one.targets[0]): one.value for one in assignments}


def _entries(node: ast.expr | None) -> dict[str, ast.expr]:
    """The entries of ``dict(key=value, ...)``."""
    if not isinstance(node, ast.Call):
        return {}
    return {keyword.arg: keyword.value for keyword in node.keywords if keyword.arg}


def _constant(node: ast.expr | None) -> Any:
    return node.value if isinstance(node, ast.Constant) else None


def _type_name(entries: dict[str, ast.expr]) -> str:
    """A component's type without its scope or module, or "" if it gives none."""
    return str(_constant(entries.get("type")) or "").rpartition(".")[2]
