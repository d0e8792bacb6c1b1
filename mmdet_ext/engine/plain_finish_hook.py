"""Ending a run on crops that look like the images at prediction."""

from typing import Any

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdet_ext.data.transforms import RandomObjectCrop


@HOOKS.register_module(force=True)
class PlainFinishHook(Hook):
    """Stops the flips and mosaics of ``RandomObjectCrop`` for the last part of a run.

    Flips double a small data set, but they mix up two classes of which one is the other's mirror
    image. The steps without them teach the difference.

    Args:
        share: The share of the run's steps that are plain.
    """

    def __init__(self, share: float = 0.3) -> None:
        self.share = share

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if runner.iter < (1 - self.share) * runner.max_iters:
            return
        dataset = runner.train_dataloader.dataset
        while hasattr(dataset, "dataset"):  # a wrapper, such as RepeatDataset
            dataset = dataset.dataset
        for transform in dataset.pipeline.transforms:
            if isinstance(transform, RandomObjectCrop):
                transform.make_plain()
