"""Measuring ours beside stock: work in this process, or whole commands."""

import os
import statistics
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from mmdet_ext.analysis.timing import Work, launches_and_waits, peak_megabytes, side_by_side

BIN = Path(sys.executable).parent
LEAST_SECONDS = 1.5  # of timing for a row, so that quick work gets many rounds
# Linux starts a child's peak at its parent's size, so a small process stands between.
WITH_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def both(column: str, values: Sequence[float]) -> dict[str, float]:
    sides = zip(("Ours", "Stock"), values, strict=False)  # stock cannot do some of the work
    return {f"{side}, {column}": value for side, value in sides}


def timed(times: Sequence[float], unit: str) -> dict[str, float]:
    return both(unit, times) | ({"Times faster": times[1] / times[0]} if times[1:] else {})


def compare(
    works: Sequence[Work], device: str, rounds: int = 1, warm: Sequence[Work] = (), calls: int = 1
) -> dict[str, float]:
    """Our work beside stock's, for one of its ``calls``. Measuring memory also warms them up."""
    megabytes = [peak_megabytes(work, device) for work in warm or works]
    times = side_by_side(works, device, rounds, LEAST_SECONDS)
    row = timed([1000 * time / calls for time in times], "ms") | both("MB", megabytes)
    if device.startswith("cuda"):
        counts = zip(*map(launches_and_waits, works), strict=True)
        for column, values in zip(("launches", "waits"), counts, strict=True):
            row |= both(column, [value / calls for value in values])
    return row


def compare_commands(
    commands: Sequence[Sequence], folder: Path, device: str, rounds: int
) -> dict[str, float]:
    """Our command beside stock's, from start to exit, with the peak of its largest process."""
    peaks: list[list[float]] = [[] for _ in commands]
    env = os.environ | ({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {})

    def run(command: Sequence, megabytes: list[float]) -> None:
        launch = [sys.executable, "-c", WITH_PEAK, *command]
        done = subprocess.run(launch, cwd=folder, env=env, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr[-3000:])
        megabytes.append(int(done.stdout) * 1024 / 1e6)

    works = [partial(run, *pair) for pair in zip(commands, peaks, strict=True)]
    times = side_by_side(works, "cpu", rounds)
    return timed(times, "s") | both("MB", [statistics.median(some) for some in peaks])


def train_step(module: torch.nn.Module, inputs: object, samples: list) -> None:
    """Forward, loss and backward."""
    backward(module.loss(inputs, samples))
    module.zero_grad()
    for feature in inputs if isinstance(inputs, list) else ():
        feature.grad = None


@torch.no_grad()
def predict(module: torch.nn.Module, inputs: object, samples: list) -> None:
    module.predict(inputs, samples)


def backward(losses: dict) -> None:
    sum(sum(loss) if isinstance(loss, list) else loss for loss in losses.values()).backward()
