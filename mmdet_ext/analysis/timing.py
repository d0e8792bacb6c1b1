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

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # else the profiler announces each start and stop


def device_name(device: str) -> str:
    if device.startswith("cuda"):
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.+)", info.read_text()) if info.exists() else []
    return f"CPU ({names[0] if names else platform.processor()}, {torch.get_num_threads()} threads)"


def seconds(work: Work, device: str) -> float:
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
    times: list[list[float]] = []
    end = time.perf_counter() + least_seconds
    while len(times) < rounds or time.perf_counter() < end:
        times.append([seconds(work, device) for work in works])
    return [statistics.median(column) for column in zip(*times, strict=True)]


def peak_megabytes(work: Work, device: str) -> float:
    """The most that torch's allocator holds during the work, above what it held before."""
    if device.startswith("cuda"):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as trace:
        work()
    events = [e for e in trace.profiler.kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events), default=0) / 1e6


def launches_and_waits(work: Work) -> tuple[int, int]:
    """How many kernels the work starts on a GPU, and how often it stops until they are done."""
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as trace:
        work()
    names = [event.name for event in trace.events()]
    return sum("LaunchKernel" in name for name in names), names.count("cudaStreamSynchronize")
