"""How long a run takes on this machine, from its first steps."""

import bisect
import math
import statistics
import time
from typing import Any, NamedTuple

import torch
from mmdet.registry import MODELS
from mmengine import Config, DefaultScope
from mmengine.device import get_device
from mmengine.optim import build_optim_wrapper
from mmengine.runner import Runner
from torch.utils.data import DataLoader

from mmdet_ext.data.transforms import LoadCachedImage
from mmdet_ext.models.channels_last import use_channels_last

WARM_UP_STEPS = 2  # in which kernels are prepared
TIMED_STEPS = 12
FIXED_SECONDS = 15  # to start, and to write the report
LOOP_OVERHEAD = 1.1  # crops from cached images, hooks and checkpoints, beside the model's step


class Pace(NamedTuple):
    step_seconds: float  # of the model and the optimizer
    load_seconds: float  # the wait for a batch whose images must be decoded
    batch_size: int
    num_cached_steps: int  # the batches that the pipeline's cache holds
    cached_share: float  # the share of the images that it holds

    def seconds(self, num_steps: int, num_val_imgs: int) -> float:
        """The time of a run with so many steps, whose evaluations together see so many images."""
        first_loads = min(num_steps * self.cached_share, self.num_cached_steps)
        num_loads = first_loads + num_steps * (1 - self.cached_share)
        # Predicting and scoring a whole image takes about as long as training on two crops.
        val_seconds = (2 * self.step_seconds + self.load_seconds) / self.batch_size
        return (
            FIXED_SECONDS
            + num_steps * self.step_seconds * LOOP_OVERHEAD
            + num_loads * self.load_seconds
            + num_val_imgs * val_seconds
        )

    def steps_within(self, seconds: float, num_val_imgs: int) -> int:
        """The most steps of a run that takes no longer than this."""
        candidates = range(1, math.ceil(seconds / self.step_seconds))
        return bisect.bisect(candidates, seconds, key=lambda n: self.seconds(n, num_val_imgs))


class StepTimer:
    """Times the first steps of a training loop, which tells it where each one starts and ends."""

    def __init__(self, loader: DataLoader) -> None:
        self.loader = loader
        self._load_seconds: list[float] = []
        self._step_seconds: list[float] = []
        self._last_time = time.perf_counter()

    def start_step(self) -> None:
        self._load_seconds.append(self._lap())

    def end_step(self) -> Pace | None:
        """The pace, at the one step at which enough of them have been timed."""
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self._step_seconds.append(self._lap())
        if len(self._step_seconds) != WARM_UP_STEPS + TIMED_STEPS:
            return None
        dataset: Any = self.loader.dataset
        batch_size = getattr(self.loader.batch_sampler, "batch_size", 1)
        num_cached = min(_cache_capacity(dataset), len(dataset))
        return Pace(
            step_seconds=statistics.median(self._step_seconds[WARM_UP_STEPS:]),
            load_seconds=statistics.mean(self._load_seconds[WARM_UP_STEPS:]),
            batch_size=batch_size,
            num_cached_steps=num_cached // batch_size,
            cached_share=num_cached / len(dataset),
        )

    def _lap(self) -> float:
        start = self._last_time
        self._last_time = time.perf_counter()
        return self._last_time - start


def measure_pace(config: Config) -> Pace:
    """Time a few steps of a config's training, on weights that are then thrown away."""
    with DefaultScope.overwrite_default_scope("mmdet"):
        model = MODELS.build(config.model).to(get_device())
        use_channels_last(model)
        # Without the rates by parameter, of which mmengine would print each.
        optim_wrapper = build_optim_wrapper(model, dict(config.optim_wrapper, paramwise_cfg=None))
        loader = Runner.build_dataloader(config.train_dataloader, seed=0)
    timer = StepTimer(loader)
    while True:
        for batch in loader:
            timer.start_step()
            model.train_step(batch, optim_wrapper)
            if pace := timer.end_step():
                return pace


def _cache_capacity(dataset: Any) -> int:
    """How many images the data set's pipeline can keep."""
    transforms = getattr(getattr(dataset, "pipeline", None), "transforms", ())
    return sum(step.capacity for step in transforms if isinstance(step, LoadCachedImage))
