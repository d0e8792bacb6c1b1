"""A run's losses and APs, which it keeps itself so that its report needs no logging back end."""

import msgspec

HISTORY_FILE = "history.json"
RISING_AP = 0.01  # a gain of this much over the last part of a run counts as still rising
LAST_PART = 0.2  # of the epochs, at least


class History(msgspec.Struct):
    """The figures of a run and its resumptions, in order. Each entry has a ``step``."""

    losses: list[dict[str, float]] = []  # by training step
    evaluations: list[dict[str, float]] = []  # by epoch

    @property
    def main_metric(self) -> str:
        """The key of the AP that counts: that of masks if they were evaluated."""
        return "coco/segm_mAP" if "coco/segm_mAP" in self.evaluations[0] else "coco/bbox_mAP"

    def best(self) -> dict:
        """The evaluation with the highest AP."""
        return max(self.evaluations, key=lambda record: record[self.main_metric])

    def was_still_rising(self) -> bool:
        """Whether the last AP is clearly above all those before the last part of the run."""
        if not self.evaluations:
            return False
        last = self.evaluations[-1]
        earlier_aps = [
            record[self.main_metric]
            for record in self.evaluations
            if record["step"] <= (1 - LAST_PART) * last["step"]
        ]
        return bool(earlier_aps) and last[self.main_metric] >= max(earlier_aps) + RISING_AP
