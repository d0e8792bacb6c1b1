"""Training in bfloat16 on the devices that have instructions for it, and only there."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache

import torch
from mmdet.registry import OPTIM_WRAPPERS
from mmengine.device import get_device
from mmengine.optim import OptimWrapper
from torch import nn

AMPERE = 8  # the first CUDA compute capability with bfloat16


@cache
def has_native_bfloat16(device_type: str) -> bool:
    """Whether the device multiplies in bfloat16. Where torch emulates it, it is slow."""
    if device_type == "cuda":
        return torch.cuda.get_device_capability()[0] >= AMPERE
    if device_type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512":
        # An older torch cannot tell.
        return getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
    return False


@OPTIM_WRAPPERS.register_module(force=True)
class NativeBfloat16OptimWrapper(OptimWrapper):
    """Runs the forward pass in bfloat16 if the device has it, and otherwise in float32.

    So one config suits every machine. It takes the arguments of ``OptimWrapper``.
    """

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        device = get_device()
        is_native = has_native_bfloat16(device)
        precision = torch.autocast(device, torch.bfloat16) if is_native else nullcontext()
        with super().optim_context(model), precision:
            yield
