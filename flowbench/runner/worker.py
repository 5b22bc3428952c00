"""Gets batches of samples through the model within its memory, whatever fails on the way."""

import gc
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice, tee
from typing import NamedTuple

from flowbench.engine.memory import Budget
from flowbench.inputs.sample import Sample
from flowbench.model.footprint import expected_bytes
from flowbench.model.model import Model
from flowbench.model.prompts import scene_key
from flowbench.model.scenes import Prompt
from flowbench.results.records import ModelFacts
from flowbench.runner.answering import CleanPass
from flowbench.runner.batches import CPU_QUESTIONS, QUESTIONS, Order, make_orders
from flowbench.runner.encoding import Encoded, EncodingThreads, encode_picture
from flowbench.runner.faults import Fault, as_fault
from flowbench.runner.job import Job
from flowbench.runner.results import Result, Started, new_record

LEAST_MEMORY = 2**24
"""The budget is not halved below so many bytes."""
_Faults = list[tuple[list[int], Fault]]
"""Each fault, with the jobs that it stopped."""


class _Limits(NamedTuple):
    """How much is taken on at once. Jobs share a clean pass as long as their limits are equal."""

    model: Model
    """It carries the memory budget."""
    batch_size: int

    def parts(self, pictures: Iterable[Sequence[Prompt]]) -> Iterator[list[Prompt]]:
        """The questions on these pictures, in parts that fit."""
        part: list[Prompt] = []
        for prompts in pictures:
            if part and not self._fits([*part, *prompts]):
                yield part
                part = []
            for prompt in prompts:
                if part and not self._fits([*part, prompt], one_picture=True):
                    yield part
                    part = []
                part.append(prompt)
        yield part

    def _fits(self, prompts: Sequence[Prompt], *, one_picture: bool = False) -> bool:
        """A picture that is too large alone still takes as many questions as a budget holds."""
        decoder = self.model.decoder
        size = expected_bytes(decoder, prompts)
        if one_picture:
            size -= expected_bytes(decoder, prompts[:1])
        return len(prompts) <= self.batch_size and size <= decoder.budget.held


class Worker:
    """Jobs on the same samples, on one model. The model that it is given keeps its own settings.

    Orders and results name a job by its index. `samples` take the place of the jobs' own.
    """

    def __init__(self, jobs: Sequence[Job], model: Model, samples: Sequence[Sample] = ()) -> None:
        settings = jobs[0].settings
        budget = None if settings.memory is None else Budget.of(model.module, settings.memory)
        self._jobs, self._model = jobs, model.variant(seed=settings.seed, budget=budget)
        self._samples = {sample.id: sample for sample in samples or jobs[0].samples}
        on_cpu = model.decoder.device.type == "cpu"
        batch_size = settings.batch_size or (CPU_QUESTIONS if on_cpu else QUESTIONS)
        self._widest = _Limits(self._model, batch_size)
        self._limits = dict.fromkeys(range(len(jobs)), self._widest)
        # On a CPU, the model needs all cores itself.
        self._threads = None if on_cpu else EncodingThreads(model.prompter)
        for probe in (probe for job in jobs for probe in job.probes):
            probe.check_model(self._model)
        self._drawn_media = [job.prepare_probes(self._model) for job in jobs]
        self._model.clock.take()

    def started(self) -> Started:
        model, job = self._model, self._jobs[0]
        facts = ModelFacts(
            adapter=model.adapter.name,
            revision=job.checkpoint.revision,
            dtype=model.dtype,
            depth=model.depth,
            cross_layers=model.cross_layers,
            linear_layers=model.linear_layers,
            loaded=dict(model.checkpoint.particulars),
            prompt_example=model.prompter.example(job.samples[0]),
        )
        return Started(facts, self._drawn_media)

    def process(self, orders: Iterable[Order]) -> Iterator[Result]:
        """A result for each sample that a job wants. A sample's failure is a result too.

        On a GPU, later pictures are prepared meanwhile.
        """
        now, ahead = tee((order, self._by_picture(order)) for order in orders if order.is_wanted)
        encoded = self._encoded(picture for _, pictures in ahead for picture in pictures)
        for order, pictures in now:
            unreadable: list[tuple[Sample, Exception]] = []
            for part in self._widest.parts(_prompts(islice(encoded, len(pictures)), unreadable)):
                while unreadable:
                    sample, error = unreadable.pop(0)
                    yield from _failures(self._limits, sample, order, as_fault(error))
                yield from self._within_limits(part, order)
                part.clear()  # frees its pictures before the next are decoded

    def _by_picture(self, order: Order) -> list[list[Sample]]:
        samples = (self._samples[sample_id] for sample_id in order.ids)
        return [list(questions) for _, questions in groupby(samples, scene_key)]

    def _encoded(self, pictures: Iterator[Sequence[Sample]]) -> Iterator[Encoded]:
        model, batch_size = self._widest
        if self._threads is None:
            source: Iterator[Encoded] = (encode_picture(model.prompter, p) for p in pictures)
        else:
            source = self._threads.ahead(pictures, batch_size, model.decoder.budget.ahead)
        while True:
            with model.clock("processor"):
                encoded = next(source, None)
            if encoded is None:
                return
            yield encoded

    def _within_limits(self, part: list[Prompt], order: Order) -> Iterator[Result]:
        """A job that has run out of memory takes the part in smaller ones, on passes of its own."""
        for limits, jobs in self._by_limits(self._limits).items():
            pictures = (list(prompts) for _, prompts in groupby(part, lambda p: p.scene))
            for prompts in [part] if limits == self._widest else limits.parts(pictures):
                yield from self._guarded(jobs, prompts, order)

    def _by_limits(self, jobs: Iterable[int]) -> dict[_Limits, list[int]]:
        groups = defaultdict(list)
        for job in jobs:
            groups[self._limits[job]].append(job)
        return groups

    def _guarded(self, jobs: list[int], prompts: list[Prompt], order: Order) -> Iterator[Result]:
        """Jobs that fail are tried again when the others are done, and their traces are freed."""
        ids = {prompt.sample.id for prompt in prompts}
        for sharing in self._by_limits(job for job in jobs if ids & order.wanted[job]).values():
            faults = yield from self._attempt(sharing, prompts, order)
            for failed, fault in faults:
                yield from self._retry(failed, prompts, order, fault)

    def _attempt(
        self, jobs: list[int], prompts: list[Prompt], order: Order
    ) -> Generator[Result, None, _Faults]:
        model = self._limits[jobs[0]].model
        try:
            clean = CleanPass(model, prompts, answer=any(not self._jobs[j].method for j in jobs))
        except Exception as error:
            return [(jobs, as_fault(error))]
        shared_seconds = self._model.clock.take() | model.clock.take()
        faults: _Faults = []
        for job in jobs:
            seconds = Counter(shared_seconds)  # each run shows what it would take alone
            try:
                for result in clean.results(self._jobs[job], order.wanted[job], order.fault):
                    order.wanted[job].discard(result.record.id)
                    seconds.update(result.seconds)
                    yield replace(result, job=job, seconds=dict(seconds))
                    seconds.clear()
            except Exception as error:
                faults.append(([job], as_fault(error)))
                model.clock.take()
        return faults

    def _retry(
        self, jobs: list[int], prompts: list[Prompt], order: Order, fault: Fault
    ) -> Iterator[Result]:
        """Halve the part until the fault is one sample's or is gone."""
        limits = self._limits[jobs[0]]
        if fault.is_out_of_memory:
            gc.collect()
            limits = limits._replace(batch_size=max(1, min(limits.batch_size, len(prompts) // 2)))
            self._limits |= dict.fromkeys(jobs, limits)
        if len(prompts) > 1:
            rest = [p for p in prompts if any(p.sample.id in order.wanted[job] for job in jobs)]
            for half in (rest[: len(rest) // 2], rest[len(rest) // 2 :]):
                yield from self._guarded(jobs, half, order)
        elif fault.is_out_of_memory and limits.model.decoder.budget.total > LEAST_MEMORY:
            yield from self._with_half_the_memory(jobs, prompts, order)
        else:  # if the fault is the probe's, the model's own answer must still be counted
            yield from self._attempt(jobs, prompts, replace(order, fault=fault))
            yield from _failures(jobs, prompts[0].sample, order, fault)

    def _with_half_the_memory(
        self, jobs: list[int], prompts: list[Prompt], order: Order
    ) -> Iterator[Result]:
        """One sample. The smaller budget stays if it helps; if not, others need not pay for it."""
        roomy = self._limits[jobs[0]]
        roomy.model.forget()
        budget = roomy.model.decoder.budget
        tight = roomy.model.variant(budget=replace(budget, total=budget.total // 2))
        self._limits |= dict.fromkeys(jobs, roomy._replace(model=tight))
        for result in list(self._guarded(jobs, prompts, order)):
            if result.record.error:
                self._limits[result.job] = roomy
            yield result


def run_samples(job: Job, model: Model, samples: Sequence[Sample]) -> Iterator[Result]:
    """The results of some of a job's samples, with no run folder."""
    wanted = {sample.id for sample in samples}
    orders = make_orders(samples, job.settings.batch_size, [wanted])
    return Worker([job], model, samples).process(orders)


def _prompts(
    pictures: Iterable[Encoded], unreadable: list[tuple[Sample, Exception]]
) -> Iterator[list[Prompt]]:
    """Each picture's prompts. The samples that could not be encoded are added to `unreadable`."""
    for prompts, failures in pictures:
        unreadable += failures
        yield prompts


def _failures(jobs: Iterable[int], sample: Sample, order: Order, fault: Fault) -> Iterator[Result]:
    """A sample that the model could not answer, for each of the jobs that still want it."""
    for job in jobs:
        if sample.id in order.wanted[job]:
            order.wanted[job].discard(sample.id)
            yield Result(new_record(sample, error=fault.reason), job=job)
