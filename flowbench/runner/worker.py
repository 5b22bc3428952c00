"""From samples to results: answer, score, filter, probe."""

from __future__ import annotations

import gc
import logging
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors.numpy import save

from flowbench.errors import FlowbenchError, NotApplicable, UsageError
from flowbench.host.probe import Finding
from flowbench.inputs.sample import Sample
from flowbench.model.prompts import scene_key
from flowbench.results.records import Answer, Keep, ModelFacts, Preview, plain_json
from flowbench.results.run import arrays_file
from flowbench.runner.job import Job
from flowbench.runner.results import Result, new_record, previews

if TYPE_CHECKING:
    from flowbench.model.model import Model
    from flowbench.model.trace import Trace

log = logging.getLogger("flowbench")
LEAST_MEMORY = 2**24


def is_kept(answer: Answer, keep: Keep) -> bool:
    """The correctness filter. A sample with no reference always passes."""
    return keep == "all" or answer.correct is None or answer.correct == (keep == "correct")


class Worker:
    def __init__(self, job: Job, model: Model) -> None:
        self.job, self.model = job, model
        self.size = job.settings.batch_size
        self._previews: dict[Hashable, tuple[list[Preview], dict[str, bytes]]] = {}
        model.forget()  # a file of the same name may have changed since
        model.seed = job.settings.seed
        job.probe.prepare(model, job.split, job.settings.seed)
        model.clock.take()

    def facts(self) -> ModelFacts:
        model, first = self.model, self.job.samples[0]
        return ModelFacts(
            adapter=model.adapter.name,
            revision=model.checkpoint.revision,
            dtype=model.dtype,
            depth=model.depth,
            cross_layers=model.cross_layers,
            prompt_example=model.prompter.example(first),
        )

    def process(self, batch: Sequence[int], done: Collection[str] = ()) -> Iterator[Result]:
        """A result for each sample that is not `done`, in order. A sample's failure is a result."""
        self._previews.clear()
        samples = [self.job.samples[index] for index in batch]
        while samples:
            part, samples = samples[: self.size], samples[self.size :]
            if any(sample.id not in done for sample in part):
                yield from self._guarded(part, set(done))

    def _guarded(self, samples: list[Sample], done: set[str]) -> Iterator[Result]:
        """After a fault, halve the batch until the fault is one sample's or is gone."""
        try:
            for result in self._run(samples, done):
                done.add(result.record.id)
                yield result
            return
        except UsageError:
            raise
        except Exception as error:
            log.debug("A batch of %d failed", len(samples), exc_info=True)
            reason, no_memory = _reason(error), _is_out_of_memory(error)
        rest = [sample for sample in samples if sample.id not in done]
        if no_memory:
            gc.collect()
            self.size = max(1, min(self.size, len(samples) // 2))
        if len(samples) > 1:
            for half in filter(None, (rest[: len(rest) // 2], rest[len(rest) // 2 :])):
                yield from self._guarded(half, done)
        elif no_memory and self.model.decoder.memory > LEAST_MEMORY:
            budget = self.model.decoder.memory
            self.model.decoder.memory //= 2
            [result] = self._guarded(rest, done)
            if result.record.error:  # this sample is too large at any budget; others need not pay
                self.model.decoder.memory = budget
            yield result
        else:
            yield Result(new_record(rest[0], error=reason))

    def _run(self, samples: list[Sample], done: set[str]) -> Iterator[Result]:
        model = self.model
        traces = model.trace(samples)
        with model.clock("answer"):
            model.replies(traces)
        waiting: list[tuple[Trace, Answer, Finding | NotApplicable | None]] = []
        for trace in (trace for trace in traces if trace.sample.id not in done):
            plain = self._score(trace, trace)
            waiting.append((trace, plain, self._probe(trace, plain)))
            # Edited traces wait for those of the batch's other samples, to be decoded together.
            if not _edited(waiting[0][2]):
                yield self._result(*waiting.pop())
        with model.clock("edited answer"):
            model.replies([edited for *_, finding in waiting for edited in _edited(finding)])
        for entry in waiting:
            yield self._result(*entry)

    def _probe(self, trace: Trace, plain: Answer) -> Finding | NotApplicable | None:
        if not is_kept(plain, self.job.settings.keep):
            return None
        try:
            with self.model.clock("probe"):
                return self.job.probe.run(trace)
        except NotApplicable as reason:
            return reason.with_traceback(None)

    def _score(self, trace: Trace, answer: Trace | str) -> Answer:
        text = answer if isinstance(answer, str) else answer.reply.text
        sample = replace(trace.sample, box_units=trace.scene.box_units)
        return Answer.scored(text, self.job.task.score(sample, text))

    def _result(
        self, trace: Trace, plain: Answer, finding: Finding | NotApplicable | None
    ) -> Result:
        sample, answer = trace.sample, plain
        if (key := scene_key(sample)) not in self._previews:
            self._previews[key] = previews(sample, trace.clips)
        media, files = self._previews[key]
        fields: dict[str, Any] = {"media": media, "kept": finding is not None}
        if self.job.probe.changes_answer:
            fields["baseline"] = plain
        if isinstance(finding, NotApplicable):
            fields["skipped"] = str(finding)
        elif finding is not None:
            if finding.answer is not None:
                answer, fields["baseline"] = self._score(trace, finding.answer), plain
            fields["probe"] = plain_json(finding.values)
            fields["conditions"] = {
                name: self._score(trace, reply) for name, reply in finding.conditions.items()
            }
            if finding.arrays:
                arrays = {name: np.ascontiguousarray(a) for name, a in finding.arrays.items()}
                files = files | {arrays_file(sample.id): save(arrays)}
        record = new_record(sample, **fields).answered(answer)
        return Result(record, files, self.model.clock.take(), trace.scene.box_units)


def _edited(finding: Finding | NotApplicable | None) -> list[Trace]:
    answers = (finding.answer, *finding.conditions.values()) if isinstance(finding, Finding) else ()
    return [answer for answer in answers if answer is not None and not isinstance(answer, str)]


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, FlowbenchError) else f"{type(error).__name__}: {error}"


def _is_out_of_memory(error: Exception) -> bool:
    """Torch's CPU allocator raises a plain RuntimeError."""
    said = any(words in str(error) for words in ("out of memory", "can't allocate memory"))
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and said)
