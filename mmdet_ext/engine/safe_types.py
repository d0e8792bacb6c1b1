"""The types beside tensors that a checkpoint may hold: data, of which none can run code.

From 2.6 on, torch unpickles only tensors and listed types. mmengine's checkpoints hold a few more,
so mmengine 0.10 cannot read its own.
"""

import argparse
import datetime
import decimal
import inspect
import io
import pathlib
import pickle
import types
from typing import Any

import numpy as np
import torch
from mmengine import ConfigDict
from mmengine.logging import HistoryBuffer
from mmengine.optim.scheduler import OneCycleParamScheduler
from mmengine.utils import digit_version

TORCH_RESTRICTS_TYPES = digit_version(torch.__version__)[:2] >= (2, 6)

PLAIN_DATA_TYPES = (
    ConfigDict,
    argparse.Namespace,
    types.SimpleNamespace,
    bytes,
    frozenset,
    range,
    slice,
    decimal.Decimal,
    datetime.date,
    datetime.datetime,
    datetime.time,
    datetime.timedelta,
    datetime.timezone,
    pathlib.PosixPath,
    pathlib.PurePosixPath,
    pathlib.PureWindowsPath,
    torch.torch_version.TorchVersion,
    np.ndarray,
    np.dtype,
)
NUMPY_TYPE_CODES = "?bBhHiIlLqQefdFDSU"  # booleans, numbers and strings, but not objects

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


def allow_safe_types() -> None:
    """Add the types above to torch's list, with the statistics registered so far."""
    if not TORCH_RESTRICTS_TYPES:
        return
    allowed: list[Any] = [*PLAIN_DATA_TYPES, *STORED_FUNCTIONS]
    allowed.append((_stored_function, "builtins.getattr"))
    allowed += [type(np.dtype(code)) for code in NUMPY_TYPE_CODES]
    for example in (np.empty(0), np.float64(0)):
        builder: Any = example.__reduce__()[0]
        for core in ("core", "_core"):  # as numpy 1 and numpy 2 name it
            allowed.append((builder, f"numpy.{core}.multiarray.{builder.__name__}"))
    allowed += filter(inspect.isfunction, HistoryBuffer._statistics_methods.values())
    torch.serialization.add_safe_globals(allowed)


def is_loadable(value: Any) -> bool:
    """Whether a checkpoint that holds this value could be written and read again."""
    file = io.BytesIO()
    try:
        torch.save(value, file)
        file.seek(0)
        torch.load(file)
    except (pickle.PickleError, AttributeError, TypeError, ValueError):
        return False
    return True
