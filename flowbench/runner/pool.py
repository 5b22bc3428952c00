"""Where batches run: in this process, or on several workers."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

from flowbench.results.records import ModelFacts
from flowbench.runner.job import Job
from flowbench.runner.results import Result

if TYPE_CHECKING:
    from flowbench.model.model import Model
    from flowbench.runner.worker import Worker

Order = tuple[Sequence[int], Collection[str]]
"""A batch, and the ids in it that are done already."""


class Pool(Protocol):
    def start(self, job: Job) -> ModelFacts:
        """Get ready for a job. The model is loaded for the first, and kept for the others."""

    def results(self, orders: Iterable[Order]) -> Iterator[Result]:
        """Run the batches, and give their results in that order."""

    def close(self) -> None: ...


class LocalPool:
    """Runs the batches in this process, on the given model or on one that it loads."""

    def __init__(self, model: Model | None = None) -> None:
        self._model = model
        self._worker: Worker | None = None

    def start(self, job: Job) -> ModelFacts:
        if self._model is None:
            from flowbench.model.loading import load_checkpoint

            settings = job.settings
            self._model = load_checkpoint(
                job.checkpoint, settings.dtype, settings.device, settings.memory
            )
        from flowbench.runner.worker import Worker  # it imports torch

        self._worker = Worker(job, self._model)
        return self._worker.facts()

    def results(self, orders: Iterable[Order]) -> Iterator[Result]:
        if self._worker is None:
            raise RuntimeError("The pool was not started.")
        return self._worker.process(orders)

    def close(self) -> None:
        self._model = self._worker = None
