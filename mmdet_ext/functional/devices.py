"""What differs between devices, and moving work between a GPU and the host.

Each read of a GPU's memory waits for all that the GPU was given. So short lists whose lengths
depend on the data, such as positives and detections, are fetched once and worked on by the host.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

HOST = torch.device("cpu")


def move_together(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """The tensors on ``device``, which is the host or another tensor's.

    Those that were elsewhere come in one copy, without their gradients.
    """
    moved = list(tensors)
    positions = [i for i, tensor in enumerate(tensors) if tensor.device != device]
    if not positions:
        return moved
    as_bytes = [tensors[i].unsqueeze(-1).view(torch.uint8).flatten() for i in positions]
    joined = torch.cat(as_bytes).to(device)
    # Only in memory of its own is each part aligned for its type.
    lengths = [len(part) for part in as_bytes]
    parts = torch.ops.aten.split_with_sizes_copy(joined, lengths)
    for i, part in zip(positions, parts, strict=True):
        moved[i] = part.view(tensors[i].dtype).view(tensors[i].shape)
    return moved


def take(values: Tensor, inds: Tensor) -> Tensor:
    """``values.flatten()[inds]``. ``Tensor.take`` is quicker on a CPU, but Apple's MPS lacks it."""
    return values.take(inds) if values.is_cpu else values.flatten()[inds]
