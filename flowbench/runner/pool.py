"""Where batches run: in this process, or on several workers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

from flowbench.model import startup
from flowbench.results.records import Settings
from flowbench.runner.batches import Order
from flowbench.runner.job import Job
from flowbench.runner.results import Result, Started

if TYPE_CHECKING:
    from flowbench.model.model import Model
    from flowbench.runner.worker import Worker


class Pool(Protocol):
    def dtype(self, settings: Settings) -> str:
        """The dtype that the model will have, found without loading it."""

    def start(self, jobs: Sequence[Job]) -> Started:
        """Get ready for jobs on the same samples. The model is loaded once, and then kept."""

    def results(self, orders: Iterable[Order]) -> Iterator[Result]:
        """Run the batches, and give each job's results in that order."""

    def close(self) -> None: ...


class LocalPool:
    """Runs the batches in this process, on the given model or on one that it loads."""

    def __init__(self, model: Model | None = None) -> None:
        self._model = model
        self._worker: Worker | None = None

    def dtype(self, settings: Settings) -> str:
        return (
            self._model.dtype if self._model else startup.dtype_on(settings.device, settings.dtype)
        )

    def start(self, jobs: Sequence[Job]) -> Started:
        if self._model is None:
            settings = jobs[0].settings
            self._model = startup.load(
                jobs[0].checkpoint, settings.dtype, settings.device, settings.memory
            )
        from flowbench.runner.worker import Worker  # it imports torch

        self._worker = Worker(jobs, self._model)
        return self._worker.started()

    def results(self, orders: Iterable[Order]) -> Iterator[Result]:
        if self._worker is None:
            raise RuntimeError("The pool was not started.")
        return self._worker.process(orders)

    def close(self) -> None:
        self._model = self._worker = None
