"""What training tells its user on the way."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from mmdet_ext.apis.check import inspect_config, inspect_data
from mmdet_ext.data.records import Problem
from mmdet_ext.data.source import Source, refuse

# Takes a description, the steps that are done, and all the steps.
ShowStep = Callable[[str, int, int], None]


class Reporter:
    """Prints plain lines, which suit a script or a notebook. Override ``say`` to send them on."""

    def say(self, text: str) -> None:
        print(text, flush=True)

    def track(self, items: Iterable, total: int, title: str) -> Iterable:
        """The items, whose progress a subclass may show."""
        return items

    @contextmanager
    def steps(self) -> Iterator[ShowStep]:
        """For the time of the training, what to call after each step."""
        yield lambda description, num_done, num_steps: None

    def check_data(self, data: str, masks: bool, seed: int) -> Source:
        """Read a data set, say its problems, and refuse it if training would be wrong."""
        source, problems = inspect_data(data, masks=masks, seed=seed, track=self.track)
        self._conclude(problems)
        return source

    def check_config(self, path: str) -> None:
        """Likewise for the data of a config."""
        self._conclude(inspect_config(path, track=self.track).problems)

    def _conclude(self, problems: list[Problem]) -> None:
        refuse(problems)
        for problem in problems:
            self.say(f"Note: {problem.describe()}")
