"""New maps on huge pages.

The allocator gives a large map back to the system, so each new one is faulted in page by page. On
pages of 4 KB that takes a sixth of a training step. Linux gives pages of 2 MB to those who ask.
"""

import ctypes
import mmap
from collections.abc import Sequence

import torch
from torch import Tensor

MIN_BYTES = 4 << 20  # a smaller range may not hold one aligned huge page
CAN_ASK = hasattr(mmap, "MADV_HUGEPAGE")

if CAN_ASK:
    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def on_huge_pages(empty: Tensor) -> Tensor:
    """Ask for huge pages under a CPU tensor that is not yet written. A refusal changes nothing."""
    if CAN_ASK and empty.nbytes >= MIN_BYTES:
        to_page_start = -empty.data_ptr() % mmap.PAGESIZE
        _madvise(empty.data_ptr() + to_page_start, empty.nbytes - to_page_start, mmap.MADV_HUGEPAGE)
    return empty


def empty_map(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """An unwritten channels-last map (B, C, H, W) on the CPU."""
    return on_huge_pages(
        torch.empty(shape, dtype=dtype, device="cpu", memory_format=torch.channels_last)
    )
