"""Running a function in several processes of this machine, through torch's own launcher."""

import os
import uuid
from collections.abc import Callable
from typing import Any

import torch
from mmengine import Config
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher import LaunchConfig, elastic_launch

from mmdet_ext.errors import UserError

LOOPBACK = "127.0.0.1"


def require_devices(num_devices: int) -> None:
    """Refuse more processes than there are GPUs or, without any, cores."""
    num_gpus = torch.cuda.device_count()
    limit = num_gpus or os.cpu_count() or 1
    if not 1 <= num_devices <= limit:
        kind = "GPUs" if num_gpus else "CPU cores and no GPU"
        raise UserError(f"--devices is {num_devices}, but this machine has {limit} {kind}.")


def require_even_shares(config: Config, num_devices: int) -> None:
    """Refuse a batch that the processes cannot share evenly."""
    batch_size = config.train_dataloader.get("batch_size", 1)
    if batch_size % num_devices:
        raise UserError(
            f"{num_devices} devices cannot share a batch of {batch_size} evenly. Set --batch-size, "
            f"or train_dataloader.batch_size in a config, to a multiple of {num_devices}."
        )


def run_in_processes(num_processes: int, function: Callable[..., None], arguments: tuple) -> None:
    """Call a function in each process, with the environment that ``launcher="pytorch"`` reads.

    If one process fails, the others are stopped.

    Args:
        num_processes: One for each GPU or, without any, for each share of the CPU's threads.
        function: Must be importable by its name.
        arguments: Are pickled.
    """
    launch_config = LaunchConfig(
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=num_processes,
        run_id=uuid.uuid4().hex,
        rdzv_backend="c10d",
        rdzv_endpoint=f"{LOOPBACK}:0",  # any free port
        local_addr=LOOPBACK,
        max_restarts=0,
    )
    num_threads = max(torch.get_num_threads() // num_processes, 1)
    try:
        elastic_launch(launch_config, _in_process)(num_threads, function, arguments)
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        cause: Any = failure.message  # an exception's record, or the name of a signal
        text = cause["message"] if isinstance(cause, dict) else cause
        raise UserError(f"Process {rank} of {num_processes} failed. {text}") from error


def _in_process(num_threads: int, function: Callable[..., None], arguments: tuple) -> None:
    torch.set_num_threads(num_threads)
    function(*arguments)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
