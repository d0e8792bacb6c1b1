"""Checkpoint loaders that read mmengine's files without letting them run code.

From 2.6 on, torch unpickles only tensors and listed types. mmengine's checkpoints hold a few more,
so mmengine 0.10 cannot read its own, and later versions switch the protection off.
"""

import os
from typing import Any

import numpy as np
import torch
from mmengine.dist import barrier, is_main_process
from mmengine.logging import HistoryBuffer
from mmengine.optim.scheduler import OneCycleParamScheduler
from mmengine.runner import CheckpointLoader
from mmengine.utils import digit_version

# Python pickles a function of a class as getattr(class, name). These are the ones mmengine stores.
STORED_FUNCTIONS = {
    HistoryBuffer: ("min", "max", "mean", "current"),
    OneCycleParamScheduler: ("_annealing_cos", "_annealing_linear"),
}


def _stored_function(owner: object, name: str) -> Any:
    """Stands in for ``getattr``, which would hand a checkpoint any function in the process."""
    if not (isinstance(owner, type) and name in STORED_FUNCTIONS.get(owner, ())):
        raise ValueError(f"The checkpoint asks for {name!r} of {owner!r}, which could run code.")
    return getattr(owner, name)


def _safe_globals() -> list[Any]:
    builders = (np.empty(0).__reduce__()[0], np.float64(0).__reduce__()[0])
    return [
        *STORED_FUNCTIONS,
        (_stored_function, "builtins.getattr"),
        np.ndarray,
        np.dtype,
        *{type(np.dtype(code)) for code in "?bBhHiIlLqQefdU"},
        *(
            (builder, f"numpy.{core}.multiarray.{builder.__name__}")  # type: ignore[union-attr]
            for builder in builders
            for core in ("core", "_core")  # as numpy 1 and numpy 2 name it
        ),
    ]


def _without_old_config(checkpoint: Any) -> Any:
    """Drop ``meta['config']``: Runner.resume would execute it, and mmengine never writes it."""
    if isinstance(checkpoint, dict) and "meta" in checkpoint:
        meta = checkpoint["meta"]
        if isinstance(meta, dict):
            meta.pop("config", None)
    return checkpoint


def load_from_local(filename: str, map_location: Any = None) -> Any:
    path = os.path.expanduser(filename)
    return _without_old_config(torch.load(path, map_location=map_location, weights_only=True))


def load_from_http(filename: str, map_location: Any = None) -> Any:
    if not is_main_process():
        barrier()  # the main process downloads; the others then find the file in the cache
    checkpoint = torch.hub.load_state_dict_from_url(
        filename, map_location=map_location, weights_only=True
    )
    if is_main_process():
        barrier()
    return _without_old_config(checkpoint)


def load_from_huggingface(filename: str, map_location: Any = None) -> dict[str, torch.Tensor]:
    """Read the ``model.safetensors`` of ``hf://owner/name``."""
    from huggingface_hub import hf_hub_download  # slow to import, and seldom needed
    from safetensors.torch import load_file

    return load_file(hf_hub_download(filename.removeprefix("hf://"), "model.safetensors"))


def register_loaders() -> None:
    CheckpointLoader.register_scheme("hf://", load_from_huggingface, force=True)
    if digit_version(torch.__version__)[:2] >= (2, 6):
        torch.serialization.add_safe_globals(_safe_globals())
        CheckpointLoader.register_scheme("", load_from_local, force=True)
        CheckpointLoader.register_scheme(("http://", "https://"), load_from_http, force=True)
