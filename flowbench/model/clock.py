"""Time by stage."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

import torch


class Clock:
    """`with clock("stage"):` adds to `seconds`. Time in an inner stage counts there alone."""

    def __init__(self, synchronise: Callable[[], None] = lambda: None) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._synchronise = synchronise
        self._stages: list[str] = []
        self._since = 0.0

    @classmethod
    def on(cls, device: torch.device) -> Self:
        """A clock that charges a GPU's queued work to the stage that queued it."""
        return cls(lambda: torch.cuda.synchronize(device)) if device.type == "cuda" else cls()

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        self._charge()
        self._stages.append(stage)
        try:
            yield
        finally:
            self._charge()
            self._stages.pop()

    def take(self) -> dict[str, float]:
        """The times so far. The clock starts again from nothing."""
        seconds, self.seconds = dict(self.seconds), defaultdict(float)
        return seconds

    def _charge(self) -> None:
        self._synchronise()
        now = time.perf_counter()
        if self._stages:
            self.seconds[self._stages[-1]] += now - self._since
        self._since = now
