"""Ranking priors by one int64 key, so that equal distances go to the lower index on any device.

The upper half of a key holds the bits of the fp32 squared distance, which order as the distance
does. The lower half holds the prior's index.
"""

import math

import torch
from torch import Tensor

INDEX_BITS = 32
MAX_INDEX = (1 << INDEX_BITS) - 1
IGNORED_DISTANCE = 1e30  # as in mmdet, an ignored prior is taken only if its level has no other


def to_keys(distances: Tensor, prior_inds: Tensor) -> Tensor:
    return torch.add(prior_inds, distances.view(torch.int32), alpha=1 << INDEX_BITS)


def prior_inds_of(keys: Tensor) -> Tensor:
    return keys & MAX_INDEX


def first_key_at(distances: Tensor) -> Tensor:
    """The lowest key of a prior at each distance."""
    return distances.view(torch.int32).long() << INDEX_BITS


def last_key_at(distances: Tensor) -> Tensor:
    """The highest key of a prior at each distance."""
    return first_key_at(distances) | MAX_INDEX


IGNORED_KEY = int(first_key_at(torch.tensor(IGNORED_DISTANCE, dtype=torch.float32)))
NO_PRIOR_KEY = int(first_key_at(torch.tensor(math.inf, dtype=torch.float32)))
