"""Gets batches of samples through the model within its memory, whatever fails on the way."""

import gc
import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice

from flowbench.engine.faults import is_fatal, is_out_of_memory
from flowbench.engine.memory import Budget
from flowbench.errors import FlowbenchError, UsageError
from flowbench.inputs.sample import Sample
from flowbench.model.footprint import expected_bytes
from flowbench.model.model import Model
from flowbench.model.prompts import scene_key
from flowbench.model.scenes import Prompt
from flowbench.results.records import ModelFacts
from flowbench.runner.answering import answer_and_probe
from flowbench.runner.encoding import Encoded, EncodingThreads, encode_picture
from flowbench.runner.job import Job
from flowbench.runner.results import Result, new_record

log = logging.getLogger("flowbench")
LEAST_MEMORY = 2**24
"""The budget is not halved below so many bytes."""


class Worker:
    """One job on one model. The model that it is given keeps its own settings."""

    def __init__(self, job: Job, model: Model) -> None:
        settings = job.settings
        budget = None if settings.memory is None else Budget.of(model.module, settings.memory)
        self._job, self._model = job, model.variant(seed=settings.seed, budget=budget)
        self._batch_size = settings.batch_size
        on_cpu = model.decoder.device.type == "cpu"  # where the model needs all cores itself
        self._threads = None if on_cpu else EncodingThreads(model.prompter)
        job.probe.check_model(self._model)
        job.probe.prepare(self._model, job.split, settings.seed)
        self._model.clock.take()

    def facts(self) -> ModelFacts:
        model, first = self._model, self._job.samples[0]
        return ModelFacts(
            adapter=model.adapter.name,
            revision=model.checkpoint.revision,
            dtype=model.dtype,
            depth=model.depth,
            cross_layers=model.cross_layers,
            prompt_example=model.prompter.example(first),
        )

    def process(self, batches: Iterable[tuple[Sequence[int], Collection[str]]]) -> Iterator[Result]:
        """A result for each sample of each batch, but for the ids that are given with it as done.

        A sample's failure is a result too. On a GPU, later pictures are prepared meanwhile.
        """
        by_picture = [(self._by_picture(batch), set(done)) for batch, done in batches]
        encoded = self._encoded(picture for pictures, _ in by_picture for picture in pictures)
        for pictures, done in by_picture:
            part: list[Prompt] = []
            for prompts, failures in islice(encoded, len(pictures)):
                yield from (_failure(s, error) for s, error in failures if s.id not in done)
                if part and not self._fits([*part, *prompts]):
                    yield from self._guarded(part, done)
                    part = []
                for prompt in prompts:
                    if part and not self._fits([*part, prompt], one_picture=True):
                        yield from self._guarded(part, done)
                        part = []
                    part.append(prompt)
            yield from self._guarded(part, done)

    def _by_picture(self, batch: Sequence[int]) -> list[list[Sample]]:
        samples = (self._job.samples[index] for index in batch)
        return [list(questions) for _, questions in groupby(samples, scene_key)]

    def _encoded(self, pictures: Iterator[Sequence[Sample]]) -> Iterator[Encoded]:
        model = self._model
        if self._threads is None:
            source: Iterator[Encoded] = (encode_picture(model.prompter, p) for p in pictures)
        else:
            source = self._threads.ahead(pictures, self._batch_size, model.decoder.budget.ahead)
        while True:
            with self._model.clock("processor"):
                encoded = next(source, None)
            if encoded is None:
                return
            yield encoded

    def _fits(self, prompts: Sequence[Prompt], *, one_picture: bool = False) -> bool:
        """A picture that is too large alone still takes as many questions as a budget holds."""
        decoder = self._model.decoder
        size = expected_bytes(decoder, prompts)
        if one_picture:
            size -= expected_bytes(decoder, prompts[:1])
        return len(prompts) <= self._batch_size and size <= decoder.budget.held

    def _guarded(self, prompts: Sequence[Prompt], done: set[str]) -> Iterator[Result]:
        """After a fault, halve the part until the fault is one sample's or is gone."""
        if all(prompt.sample.id in done for prompt in prompts):
            return
        try:
            for result in answer_and_probe(self._job, self._model, prompts, done):
                done.add(result.record.id)
                yield result
            return
        except Exception as error:
            failure, no_memory = _failure(prompts[0].sample, error), is_out_of_memory(error)
        if no_memory:
            gc.collect()
            self._batch_size = max(1, min(self._batch_size, len(prompts) // 2))
        if len(prompts) > 1:
            rest = [prompt for prompt in prompts if prompt.sample.id not in done]
            for half in (rest[: len(rest) // 2], rest[len(rest) // 2 :]):
                yield from self._guarded(half, done)
        elif no_memory and self._model.decoder.budget.total > LEAST_MEMORY:
            yield self._with_half_the_memory(prompts, done)
        else:
            yield failure

    def _with_half_the_memory(self, prompts: Sequence[Prompt], done: set[str]) -> Result:
        """One sample. The smaller budget stays if it helps; if not, others need not pay for it."""
        roomy = self._model
        roomy.forget()
        budget = roomy.decoder.budget
        self._model = roomy.variant(budget=replace(budget, total=budget.total // 2))
        [result] = self._guarded(prompts, done)
        if result.record.error:
            self._model = roomy
        return result


def _failure(sample: Sample, error: Exception) -> Result:
    """The sample's result, unless the error must stop the whole run."""
    if isinstance(error, UsageError):
        raise error
    if is_fatal(error):
        raise FlowbenchError(
            f"The GPU failed, and this process cannot use it again: {str(error).splitlines()[0]} "
            "The samples so far are kept, and the same command goes on from there."
        ) from error
    log.debug("Sample %s, or its batch, failed", sample.id, exc_info=error)
    named = isinstance(error, FlowbenchError)
    return Result(
        new_record(sample, error=str(error) if named else f"{type(error).__name__}: {error}")
    )
