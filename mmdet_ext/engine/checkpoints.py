"""Reading checkpoints through mmengine's ``CheckpointLoader`` without letting them run code."""

import functools
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.error import URLError

import torch
from mmengine.runner import CheckpointLoader

from mmdet_ext.engine.model_file import load_from_safetensors
from mmdet_ext.engine.safe_types import TORCH_RESTRICTS_TYPES, allow_safe_types
from mmdet_ext.engine.saved_checkpoints import is_whole
from mmdet_ext.engine.stored_config import mark_signed_distances
from mmdet_ext.errors import UserError

Loader = Callable[..., Any]

# torch's own two switches. The first overrides what the caller of torch.load asks for.
RESTRICT_SWITCH = "TORCH_FORCE_WEIGHTS_ONLY_LOAD"
TRUST_SWITCH = "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"
SWITCHED_ON = ("1", "y", "yes", "true")


class RefusedCheckpointError(UserError, pickle.UnpicklingError):
    """The file holds more than tensors and plain data, or is no checkpoint."""

    def __init__(self, filename: str, error: pickle.UnpicklingError) -> None:
        # torch puts its finding in the error that it replaces with general advice.
        finding = str(error.__context__ or error).strip().split(". ")[0]
        super().__init__(
            f"{filename} was not loaded, since it holds more than tensors and plain data, and so "
            f"could run code, or is damaged ({finding}). If you trust it, set {TRUST_SWITCH}=1."
        )


class DownloadError(UserError, OSError):
    """Weights could not be fetched."""

    def __init__(self, filename: str, error: Exception) -> None:
        super().__init__(
            f"{filename} could not be downloaded: {error}\nWithout a network, fetch the file on "
            "another machine, and put its path in the config in place of this name."
        )


def _is_on(switch: str) -> bool:
    return os.environ.get(switch, "").lower() in SWITCHED_ON


@contextmanager
def _weights_only() -> Iterator[None]:
    """Turn on torch's restriction for a while, unless the user has set either switch."""
    if not TORCH_RESTRICTS_TYPES or _is_on(TRUST_SWITCH) or _is_on(RESTRICT_SWITCH):
        yield
        return
    os.environ[RESTRICT_SWITCH] = "1"
    try:
        yield
    finally:
        os.environ.pop(RESTRICT_SWITCH, None)


def _restricted(loader: Loader) -> Loader:
    """A loader that reads only the safe types, whatever the given one asks of ``torch.load``."""

    @functools.wraps(loader)  # mmengine logs its name
    def load(filename: str, map_location: Any = None) -> Any:
        allow_safe_types()
        try:
            with _weights_only():
                checkpoint = loader(filename, map_location)
        except pickle.UnpicklingError as error:
            raise RefusedCheckpointError(filename, error) from error
        except URLError as error:
            raise DownloadError(filename, error) from error
        except (RuntimeError, EOFError, OSError) as error:
            if os.path.isfile(filename) and not is_whole(Path(filename)):
                raise UserError(f"{filename} is cut off, or is no checkpoint.") from error
            raise
        if isinstance(checkpoint, dict) and isinstance(checkpoint.get("meta"), dict):
            # Runner.resume would execute this, and mmengine never writes it.
            checkpoint["meta"].pop("config", None)
            mark_signed_distances(checkpoint)
        return checkpoint

    return load


def load_from_huggingface(filename: str, map_location: Any = None) -> dict[str, torch.Tensor]:
    """Read the ``model.safetensors`` of ``hf://owner/name``."""
    from huggingface_hub import hf_hub_download  # slow to import, and seldom needed
    from safetensors.torch import load_file

    try:
        path = hf_hub_download(filename.removeprefix("hf://"), "model.safetensors")
    except OSError as error:
        raise DownloadError(filename, error) from error
    return load_file(path)


def register_loaders() -> None:
    """Restrict the loader of every scheme that mmengine has, and add ``hf://`` and safetensors."""
    allow_safe_types()
    for scheme, loader in list(CheckpointLoader._schemes.items()):
        CheckpointLoader.register_scheme(scheme, _restricted(loader), force=True)
    CheckpointLoader.register_scheme("hf://", load_from_huggingface, force=True)
    # mmengine tries its patterns in reverse alphabetical order, so any URL comes before this one.
    CheckpointLoader.register_scheme(r".*\.safetensors$", load_from_safetensors, force=True)
