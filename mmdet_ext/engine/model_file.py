"""The model file: safetensors weights, with their description as JSON in the header."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from mmdet_ext.engine.model_parts import UnsafePartError, require_registered_parts
from mmdet_ext.engine.run_record import require_known_format
from mmdet_ext.errors import UserError
from mmdet_ext.whole_files import write_whole

MODEL_FORMAT = 1
SUFFIX = ".safetensors"
METADATA_KEY = "mmdet_ext"
TUPLE_KEY = "__tuple__"  # JSON has no tuples, and mmcv tells them from lists


class ModelFileError(UserError, ValueError):
    """A model file cannot be read or written."""


class Description(msgspec.Struct, kw_only=True):
    """All that a model file holds beside the weights. Sizes are the longer and the shorter side."""

    format: int = MODEL_FORMAT
    classes: list[str]
    input_size: tuple[int, int] | None
    train_image_size: tuple[int, int] | None
    score_threshold: float
    held_out: list[str]  # the digests of the val images, if the split was made and not declared
    trained_on: list[str] = []  # those of its training images and its forerunners', if known
    model: dict[str, Any]
    test_pipeline: list[dict[str, Any]]


def is_model_file(path: str | Path) -> bool:
    return Path(path).suffix.lower() == SUFFIX


def write_model_file(path: Path, description: Description, weights: Mapping[str, Tensor]) -> None:
    """Write a whole model file, or none."""
    from safetensors.torch import save

    try:
        require_registered_parts(description.model, description.test_pipeline)
    except UnsafePartError as error:
        raise ModelFileError(f"{path} was not written: {error}.") from None
    header = json.dumps(_mark_tuples(msgspec.structs.asdict(description)))
    # safetensors takes neither the channels-last layout nor weights that share their memory.
    tensors = {
        name: weight.cpu().clone(memory_format=torch.contiguous_format)
        for name, weight in weights.items()
    }
    write_whole(path, save(tensors, metadata={METADATA_KEY: header}))


def read_description(path: str | Path) -> Description:
    """A model file's description, once it is known to name only registered parts."""
    header = _read_header(path)
    if header is None:
        raise ModelFileError(
            f"{path} has weights but no description of a model. Give the model.safetensors that "
            "`mmdet-ext train` wrote."
        )
    try:
        fields = json.loads(header, object_hook=_restore_tuple)
        require_known_format(path, fields["format"], MODEL_FORMAT)
        description = msgspec.convert(fields, Description)
        require_registered_parts(description.model, description.test_pipeline)
    except UnsafePartError as error:
        raise ModelFileError(f"{path} was not opened: {error}.") from None
    except (ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        raise ModelFileError(f"The description in {path} is damaged: {error}") from None
    return description


def load_from_safetensors(filename: str, map_location: Any = None) -> dict[str, Any]:
    """Read any safetensors file for mmengine, with its classes if it is a model file."""
    from safetensors.torch import load_file

    has_description = _read_header(filename) is not None
    checkpoint: dict[str, Any] = dict(state_dict=load_file(filename))
    if has_description:
        checkpoint["meta"] = dict(dataset_meta=dict(classes=read_description(filename).classes))
    return checkpoint


def _read_header(path: str | Path) -> str | None:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, framework="pt") as file:
            return (file.metadata() or {}).get(METADATA_KEY)
    except SafetensorError as error:
        raise ModelFileError(f"{path} is cut off, or is no safetensors file: {error}") from None


def _mark_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mark_tuples(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_mark_tuples(item) for item in value]
        return {TUPLE_KEY: items} if isinstance(value, tuple) else items
    return value


def _restore_tuple(entries: dict[str, Any]) -> Any:
    return tuple(entries[TUPLE_KEY]) if TUPLE_KEY in entries else entries
