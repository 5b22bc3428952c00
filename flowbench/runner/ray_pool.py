"""One model replica a worker, as Ray actors."""

import logging
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

from flowbench.errors import FlowbenchError, UsageError
from flowbench.host.catalogue import Catalogue
from flowbench.host.registry import registry
from flowbench.model.startup import dtype_on
from flowbench.results.records import Settings
from flowbench.runner.batches import Order
from flowbench.runner.cluster import cluster
from flowbench.runner.faults import Fault
from flowbench.runner.job import Job, plan_jobs
from flowbench.runner.pool import LocalPool
from flowbench.runner.results import Result, Started, new_record

log = logging.getLogger("flowbench")
ATTEMPTS = 2
"""A batch that kills so many workers is split, until one sample of one job is left to fail."""
KILLS = Fault("It kills its worker.")
Place = tuple[int, ...]
"""Where a batch's results belong in the output. The halves of batch (3,) are (3, 0) and (3, 1)."""


class Attempt(NamedTuple):
    place: Place
    order: Order
    number: int = 1


class Replica:
    """The actor. It reads the task for itself, so only ids and results travel."""

    def __init__(self) -> None:
        self._pool = LocalPool()

    def start(self, runs: list[Settings], identities: list[tuple[str, object]]) -> Started:
        jobs = plan_jobs(runs, Catalogue(registry(*runs[0].load)))
        for job, (data, code) in zip(jobs, identities, strict=True):
            if (job.data_fingerprint, job.code) != (data, code):
                what = "code" if job.code != code else "data"
                raise FlowbenchError(
                    f"A worker reads other {what} than the main process, at the same path."
                )
        return self._pool.start(jobs)

    def process(self, order: Order) -> list[Result]:
        return list(self._pool.results([order]))


class RayPool:
    def __init__(self, workers: int, address: str | None) -> None:
        self._count, self._address = workers, address
        self._stack = ExitStack()
        self._actors: list[Any] = []
        self._variables: dict[str, str] | None = None

    def dtype(self, settings: Settings) -> str:
        if settings.dtype or self._address is None:
            return dtype_on(settings.device, settings.dtype)
        return dtype_on("cuda" if self._gpus(settings) else "cpu", None)

    def start(self, jobs: Sequence[Job]) -> Started:
        self._jobs = jobs
        if not self._actors:
            self._replica_class = self._remote_class(jobs[0].settings)
            self._actors = [self._replica_class.remote() for _ in range(self._count)]
        first, *others = [_get(started) for started in list(map(self._start, self._actors))]
        if any(other.model != first.model for other in others):
            raise FlowbenchError("The workers differ in weights or dtype. Give --dtype.")
        started: Started = first
        return started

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
            actor, (place, order, number) = busy.pop(ready)
            try:
                finished[place] = _get(ready)
            except _WorkerDied:
                log.warning("A worker died. Its samples are run again on a new one.")
                actor = self._replace(actor)
                if number < ATTEMPTS:
                    queue.appendleft(Attempt(place, order, number + 1))
                elif smaller := _smaller_orders(order):
                    attempts = [Attempt((*place, n), o, number) for n, o in enumerate(smaller)]
                    queue.extendleft(reversed(attempts))
                else:
                    finished[place] = self._failures(order)
            idle.append(actor)
            # Results wait for all earlier batches.
            pending = [attempt.place for _, attempt in busy.values()]
            pending += [attempt.place for attempt in queue]
            for place in sorted(finished):
                if all(place < other for other in pending):
                    yield from finished.pop(place)

    def close(self) -> None:
        self._actors.clear()
        self._stack.close()

    def _gpus(self, settings: Settings) -> int:
        """How many the workers may use. The first call connects to the cluster."""
        if self._variables is None:
            self._variables = self._stack.enter_context(cluster(self._address))
        import ray

        return 0 if settings.device == "cpu" else int(ray.cluster_resources().get("GPU", 0))

    def _remote_class(self, settings: Settings) -> Any:
        gpus = self._gpus(settings)
        import ray

        resources, variables = ray.cluster_resources(), self._variables or {}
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
        identities = [(job.data_fingerprint, job.code) for job in self._jobs]
        return actor.start.remote([job.settings for job in self._jobs], identities)

    def _failures(self, order: Order) -> list[Result]:
        return [
            Result(new_record(sample, error=KILLS.reason), job=job)
            for sample in self._jobs[0].samples
            for job, wanted in enumerate(order.wanted)
            if sample.id in order.ids and sample.id in wanted
        ]

    def _replace(self, dead: Any) -> Any:
        actor = self._actors[self._actors.index(dead)] = self._replica_class.remote()
        _get(self._start(actor))
        return actor


def _smaller_orders(order: Order) -> list[Order]:
    """The batch's halves; then each job alone; then the sample's answer without the probe."""
    ids = order.ids
    if len(ids) > 1:
        return [replace(order, ids=half) for half in (ids[: len(ids) // 2], ids[len(ids) // 2 :])]
    jobs = [job for job, wanted in enumerate(order.wanted) if ids[0] in wanted]
    if len(jobs) > 1:
        return [
            replace(order, wanted=[w if j == job else set() for j, w in enumerate(order.wanted)])
            for job in jobs
        ]
    return [] if order.fault else [replace(order, fault=KILLS)]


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
