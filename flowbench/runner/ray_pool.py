"""One model replica a worker, as Ray actors."""

import logging
import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any, NamedTuple

from flowbench.errors import FlowbenchError, UsageError
from flowbench.results.records import ModelFacts, Settings
from flowbench.runner.cluster import cluster
from flowbench.runner.job import Job, plan_job
from flowbench.runner.pool import LocalPool, Order
from flowbench.runner.results import Result, new_record

log = logging.getLogger("flowbench")
ATTEMPTS = 2
"""A batch that kills so many workers is split; a single sample is recorded as failed."""
Place = tuple[int, ...]
"""Where a batch's results belong in the output. The halves of batch (3,) are (3, 0) and (3, 1)."""


class Attempt(NamedTuple):
    place: Place
    order: Order
    number: int = 1


class Replica:
    """The actor. It reads the task for itself, so only indices and results travel."""

    def __init__(self) -> None:
        self._pool = LocalPool()

    def start(self, settings: Settings, fingerprint: str) -> ModelFacts:
        job = plan_job(settings)
        if job.data_fingerprint != fingerprint:
            raise FlowbenchError(
                "A worker reads other data than the main process, at the same path."
            )
        return self._pool.start(job)

    def process(self, order: Order) -> list[Result]:
        return list(self._pool.results([order]))


class RayPool:
    def __init__(self, workers: int, address: str | None) -> None:
        self._count, self._address = workers, address
        self._stack = ExitStack()
        self._actors: list[Any] = []

    def start(self, job: Job) -> ModelFacts:
        self._job = job
        if not self._actors:
            self._replica_class = self._connect(job.settings)
            self._actors = [self._replica_class.remote() for _ in range(self._count)]
        first, *others = [_get(started) for started in list(map(self._start, self._actors))]
        if any(facts != first for facts in others):
            raise FlowbenchError("The workers differ in weights or dtype. Give --dtype.")
        facts: ModelFacts = first
        return facts

    def results(self, orders: Iterable[Order]) -> Iterator[Result]:
        import ray

        queue = deque(Attempt((index,), order) for index, order in enumerate(orders))
        idle = list(self._actors)
        busy: dict[Any, tuple[Any, Attempt]] = {}
        finished: dict[Place, list[Result]] = {}
        while queue or busy:
            while queue and idle:
                actor, attempt = idle.pop(), queue.popleft()
                busy[actor.process.remote(attempt.order)] = actor, attempt
            [ready], _ = ray.wait(list(busy))
            actor, (place, (batch, done), number) = busy.pop(ready)
            try:
                finished[place] = _get(ready)
            except _WorkerDied:
                log.warning("A worker died. Its samples are run again on a new one.")
                actor = self._replace(actor)
                if number < ATTEMPTS:
                    queue.appendleft(Attempt(place, (batch, done), number + 1))
                elif len(batch) > 1:
                    halves = batch[: len(batch) // 2], batch[len(batch) // 2 :]
                    queue.extendleft(
                        Attempt((*place, n), (halves[n], done), number) for n in (1, 0)
                    )
                elif (sample := self._job.samples[batch[0]]).id not in done:
                    finished[place] = [Result(new_record(sample, error="It kills its worker."))]
            idle.append(actor)
            # Results wait for all earlier batches. Retries stand at the front of the queue.
            pending = [attempt.place for _, attempt in busy.values()]
            pending += [attempt.place for attempt in islice(queue, 2 * self._count)]
            for place in sorted(finished):
                if all(place < other for other in pending):
                    yield from finished.pop(place)

    def close(self) -> None:
        self._actors.clear()
        self._stack.close()

    def _connect(self, settings: Settings) -> Any:
        variables = self._stack.enter_context(cluster(self._address))
        import ray

        resources = ray.cluster_resources()
        gpus = 0 if settings.device == "cpu" else int(resources.get("GPU", 0))
        if 0 < gpus < self._count:
            raise UsageError(f"--workers {self._count} needs a GPU each, and there are {gpus}.")
        if gpus and settings.device not in (None, "cuda", "auto"):
            raise UsageError("Each worker is given its GPU. Use --device cuda, or leave it out.")
        threads = max(1, min(int(resources.get("CPU", 1)) // self._count, os.cpu_count() or 1))
        return ray.remote(Replica).options(
            num_cpus=0,
            num_gpus=gpus // self._count if settings.device == "auto" else min(gpus, 1),
            scheduling_strategy="SPREAD",
            runtime_env={"env_vars": variables | {"OMP_NUM_THREADS": str(threads)}},
        )

    def _start(self, actor: Any) -> Any:
        return actor.start.remote(self._job.settings, self._job.data_fingerprint)

    def _replace(self, dead: Any) -> Any:
        actor = self._actors[self._actors.index(dead)] = self._replica_class.remote()
        _get(self._start(actor))
        return actor


class _WorkerDied(FlowbenchError):
    pass


def _get(reference: Any) -> Any:
    """A worker's result, or its error as it was raised there."""
    import ray

    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayError as error:
        raise _WorkerDied(f"A worker died while it loaded the model: {error}") from None
