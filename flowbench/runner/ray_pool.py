"""One model replica a worker, as Ray actors."""

import logging
import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any

from flowbench.errors import FlowbenchError, UsageError
from flowbench.results.records import ModelFacts, Settings
from flowbench.runner.cluster import cluster
from flowbench.runner.job import Job, plan_job
from flowbench.runner.pool import LocalPool, Order
from flowbench.runner.results import Result, new_record

log = logging.getLogger("flowbench")
ATTEMPTS = 2
"""A batch that kills so many workers is split; a single sample is recorded as failed."""
Key = tuple[int, ...]
"""Where a batch's results belong. The halves of a batch extend its key."""
Entry = tuple[Key, Order, int]
"""With the number of the attempt."""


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
            self._factory = self._connect(job.settings)
            self._actors = [self._factory.remote() for _ in range(self._count)]
        first, *others = [_get(started) for started in list(map(self._start, self._actors))]
        if any(facts != first for facts in others):
            raise FlowbenchError("The workers differ in weights or dtype. Give --dtype.")
        facts: ModelFacts = first
        return facts

    def results(self, orders: Iterable[Order]) -> Iterator[Result]:
        import ray

        queue: deque[Entry] = deque(((number,), order, 1) for number, order in enumerate(orders))
        idle = list(self._actors)
        busy: dict[Any, tuple[Any, Entry]] = {}
        finished: dict[Key, list[Result]] = {}
        while queue or busy:
            while queue and idle:
                actor, entry = idle.pop(), queue.popleft()
                busy[actor.process.remote(entry[1])] = actor, entry
            [ready], _ = ray.wait(list(busy))
            actor, (key, (batch, done), attempt) = busy.pop(ready)
            try:
                finished[key] = _get(ready)
            except _Died:
                log.warning("A worker died. Its samples are run again on a new one.")
                actor = self._replace(actor)
                if attempt < ATTEMPTS:
                    queue.appendleft((key, (batch, done), attempt + 1))
                elif len(batch) > 1:
                    halves = batch[: len(batch) // 2], batch[len(batch) // 2 :]
                    queue.extendleft(((*key, n), (halves[n], done), attempt) for n in (1, 0))
                elif (sample := self._job.samples[batch[0]]).id not in done:
                    finished[key] = [Result(new_record(sample, error="It kills its worker."))]
            idle.append(actor)
            open_keys = [entry[0] for _, entry in busy.values()]
            open_keys += [entry[0] for entry in islice(queue, 2 * self._count)]
            for key in sorted(finished):
                if all(key < other for other in open_keys):
                    yield from finished.pop(key)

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
        actor = self._actors[self._actors.index(dead)] = self._factory.remote()
        _get(self._start(actor))
        return actor


class _Died(FlowbenchError):
    pass


def _get(reference: Any) -> Any:
    """A worker's result, or its error as it was raised there."""
    import ray

    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayError as error:
        raise _Died(f"A worker died while it loaded the model: {error}") from None
