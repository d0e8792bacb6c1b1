"""Making torch and mmengine believe that there is one GPU."""

import ctypes
import hashlib
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch

from tests.simulated_gpu.device import SimulatedGPU
from tests.simulated_gpu.mmcv_kernels import patch_mmcv

SOURCE = Path(__file__).with_name("no_driver.cpp")
CACHE = Path.home() / ".cache/mmdet_ext"
NAME = "A simulated GPU"
MEMORY = 16 << 30
CUDA_ANSWERS = dict(
    _lazy_init=None,
    current_device=0,
    device_count=1,
    empty_cache=None,
    get_device_capability=(8, 0),
    get_device_name=NAME,
    get_device_properties=SimpleNamespace(name=NAME, total_memory=MEMORY, major=8, minor=0),
    is_available=True,
    is_bf16_supported=True,
    is_current_stream_capturing=False,
    max_memory_allocated=0,
    mem_get_info=(MEMORY, MEMORY),
    reset_peak_memory_stats=None,
    set_device=None,
    synchronize=None,
)


def why_not_simulated():
    """What this machine lacks for the simulation, if anything."""
    if not torch.version.cuda:
        return "the simulated GPU needs a CUDA build of torch"
    if not shutil.which("g++"):
        return "the simulated GPU needs g++"
    return None


@contextmanager
def simulate_gpu():
    """Within this context, ``cuda`` is the ``SimulatedGPU`` that it yields."""
    ctypes.CDLL(str(_built_library())).replace_driver()
    torch._C._set_only_lift_cpu_tensors(True)  # torch.tensor(..., device=) becomes an upload
    torch.__future__.set_swap_module_params_on_conversion(True)  # `.data =` would drop the type
    gpu = SimulatedGPU()
    with ExitStack() as stack:
        for name, answer in CUDA_ANSWERS.items():
            stack.enter_context(patch.object(torch.cuda, name, _answering(answer)))
        stack.enter_context(patch("mmengine.device.utils.DEVICE", "cuda"))
        stack.enter_context(patch.object(torch.Tensor, "pin_memory", lambda tensor: tensor))
        stack.enter_context(patch.object(torch.accelerator, "is_available", _answering(False)))
        stack.enter_context(torch.backends.cudnn.flags(enabled=False))
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.enter_context(patch_mmcv(gpu))
        yield stack.enter_context(gpu)


def _answering(answer):
    return lambda *args, **kwargs: answer


def _built_library():
    digest = hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:8]
    library = CACHE / f"no_driver-{torch.__version__}-{digest}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        draft = library.with_suffix(f".{os.getpid()}")
        root = Path(torch.__file__).parent
        command = ["g++", "-std=c++20", "-shared", "-fPIC", SOURCE, "-o", draft]
        torch_flags = [f"-I{root}/include", f"-L{root}/lib", "-lc10", "-ltorch_cpu"]
        subprocess.run(command + torch_flags, check=True)
        draft.replace(library)
    return library
