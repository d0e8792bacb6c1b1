"""Which images an epoch holds."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from mmdet.registry import DATA_SAMPLERS
from mmengine.dataset import DefaultSampler

MAX_EMPTY_SHARE = 0.25


@DATA_SAMPLERS.register_module(force=True)
class ObjectSampler(DefaultSampler):
    """Draws an image more often if it holds many objects, or rare ones.

    An object weighs one over the root of its class's count, and an image the root of its objects'
    sum. An image without objects weighs as much as the lightest with some, but all of those
    together are at most a quarter of the draws.

    Args:
        dataset: A detection data set, whose records have ``instances``.
        epoch_size: The images that all processes together draw in an epoch. By default, as many
            as the data set has.
        seed: Of the draws. The runner gives its own.
    """

    def __init__(self, dataset: Any, epoch_size: int | None = None, seed: int | None = None):
        super().__init__(dataset, seed=seed)
        self.num_samples = math.ceil((epoch_size or len(dataset)) / self.world_size)
        self.total_size = self.num_samples * self.world_size
        weights = _image_weights(dataset)
        self._cumulative_shares = weights.cumsum() / weights.sum()

    def __iter__(self) -> Iterator[int]:
        rng = np.random.default_rng([self.seed, self.epoch])
        # Evenly spaced draws give each image its expected number, rounded up or down.
        draws = (np.arange(self.total_size) + rng.random()) / self.total_size
        img_inds = rng.permutation(self._cumulative_shares[:-1].searchsorted(draws))
        return iter(img_inds[self.rank :: self.world_size].tolist())


def _image_weights(dataset: Any) -> np.ndarray:
    img_inds, labels = [], []
    for img_ind in range(len(dataset)):
        for instance in dataset.get_data_info(img_ind)["instances"]:
            if not instance["ignore_flag"]:
                img_inds.append(img_ind)
                labels.append(instance["bbox_label"])
    if not labels:
        return np.ones(len(dataset))
    object_weights = np.bincount(labels)[labels] ** -0.5
    weights = np.sqrt(np.bincount(img_inds, object_weights, minlength=len(dataset)))
    is_empty = weights == 0
    max_empty_total = weights.sum() * MAX_EMPTY_SHARE / (1 - MAX_EMPTY_SHARE)
    weights[is_empty] = min(weights[~is_empty].min(), max_empty_total / max(is_empty.sum(), 1))
    return weights
