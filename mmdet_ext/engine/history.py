"""A run's losses and APs, which it keeps itself so that its report needs no logging back end."""

import msgspec

HISTORY_FILE = "history.json"
RISING_AP = 0.01  # a gain of this much over the last part of a run counts as still rising
LAST_PART = 0.2  # of the epochs, at least


class History(msgspec.Struct):
    """The figures of a run and its resumptions, in order. Each entry has a ``step``."""

    losses: list[dict[str, float]] = []  # by training step
    evaluations: list[dict[str, float]] = []  # by epoch
