"""Time and peak memory of work done side by side, for `mmdet-ext compare` and the benchmarks."""

import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Sequence
from itertools import accumulate
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile

Work = Callable[[], object]
CPUINFO = Path("/proc/cpuinfo")  # on Linux

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # else the profiler announces each start and stop


def device_name(device: str) -> str:
    """The model of the GPU or the CPU, for the caption of a measurement."""
    if device.startswith("cuda"):
        return torch.cuda.get_device_name(device)
    name = _cpu_name(CPUINFO.read_text() if CPUINFO.exists() else "")
    capability = torch.backends.cpu.get_cpu_capability()
    return f"CPU ({name}, {capability}, {torch.get_num_threads()} threads)"


def _cpu_name(cpuinfo: str) -> str:
    """With the family and the model, since a virtual machine may say no more than "AMD EPYC"."""
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.+)", cpuinfo, re.MULTILINE))
    name = fields.get("model name", platform.processor())
    if "cpu family" in fields and "model" in fields:
        return f"{name}, family {fields['cpu family']} model {fields['model']}"
    return name


def seconds(work: Work, device: str) -> float:
    """How long the work takes, until the device has finished it."""
    wait = torch.cuda.synchronize if device.startswith("cuda") else torch.cpu.synchronize
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start


def side_by_side(
    works: Sequence[Work], device: str, rounds: int, least_seconds: float = 0
) -> list[float]:
    """The median seconds of each work. They take turns, so that drift hits all alike."""
    seconds_per_round: list[list[float]] = []
    end = time.perf_counter() + least_seconds
    while len(seconds_per_round) < rounds or time.perf_counter() < end:
        seconds_per_round.append([seconds(work, device) for work in works])
    seconds_per_work = zip(*seconds_per_round, strict=True)
    return [statistics.median(times) for times in seconds_per_work]


def peak_megabytes(work: Work, device: str) -> float:
    """The most that torch's allocator holds during the work, above what it held before."""
    if device.startswith("cuda"):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as trace:
        work()
    events = trace.profiler.kineto_results.events()
    allocations = [event for event in events if event.name() == "[memory]"]
    allocations.sort(key=lambda event: event.start_ns())
    held_bytes = accumulate(event.nbytes() for event in allocations)  # a release is negative
    return max(held_bytes, default=0) / 1e6


def launches_and_waits(work: Work) -> tuple[int, int]:
    """How many kernels the work starts on a GPU, and how often it stops until they are done."""
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as trace:
        work()
    names = [event.name for event in trace.events()]
    launches = [name for name in names if "LaunchKernel" in name]
    return len(launches), names.count("cudaStreamSynchronize")
