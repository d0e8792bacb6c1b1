"""Time and peak memory of work done side by side, for `mmdet-ext compare` and the benchmarks."""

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


def side_by_side(works: Sequence[Work], device: str, rounds: int) -> list[float]:
    """The median seconds of each work. They take turns, so that drift hits all alike."""
    times = [[seconds(work, device) for work in works] for _ in range(rounds)]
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
