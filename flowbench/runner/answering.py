"""From a batch's prompts to its results: answer, score, filter, probe."""

from collections import deque
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from safetensors.numpy import save

from flowbench.errors import NotApplicable
from flowbench.host.probe import Finding
from flowbench.model.footprint import Footprint
from flowbench.model.model import Model
from flowbench.model.replies import JointReply, Reply
from flowbench.model.scenes import Prompt, Scene
from flowbench.model.trace import Trace
from flowbench.results.records import Answer, Keep, Preview, plain_json
from flowbench.results.run import arrays_file
from flowbench.runner.faults import Fault, as_own_fault
from flowbench.runner.job import Job
from flowbench.runner.results import Result, new_record, previews
from flowbench.runner.under import Subject, apply_method, without_plain_passes

T = TypeVar("T")


class _Probed(NamedTuple):
    trace: Trace
    unprobed: Answer
    """The answer that the filter saw: the plain model's, or the method's under `--under`."""
    finding: Finding | NotApplicable | Fault | None
    """None if the filter did not keep the sample."""
    method_skipped: bool = False

    def undecoded(self) -> list[Trace | JointReply]:
        """The finding's answers that are not text yet."""
        if not isinstance(self.finding, Finding):
            return []
        answers = self.finding.answer, *self.finding.conditions.values()
        return [answer for answer in answers if isinstance(answer, Trace | JointReply)]


def is_kept(answer: Answer, keep: Keep) -> bool:
    """The correctness filter. A sample with no reference always passes."""
    return keep == "all" or answer.correct is None or answer.correct == (keep == "correct")


class CleanPass:
    """Some prompts as the plain model reads and answers them, for one job after another.

    A job's edited traces are gone before the next begins, so several need no more memory than one.
    """

    def __init__(self, model: Model, prompts: Sequence[Prompt], *, answer: bool) -> None:
        self._model = model
        self._previews: dict[Scene, tuple[list[Preview], dict[str, bytes]]] = {}
        for prompt in prompts:
            model.remember(prompt.sample, prompt.scene)
        self._traces = model.read(prompts)
        if answer:
            with model.clock("answer"):
                model.replies(self._traces)

    def results(self, job: Job, wanted: Container[str], fault: Fault | None) -> Iterator[Result]:
        """A result for each wanted sample, in order. With a `fault`, the probe is not run again."""
        traces = (trace for trace in self._traces if trace.sample.id in wanted)
        room = self._model.decoder.budget.edited
        if job.method is None:
            subjects = (Subject(trace) for trace in traces)
            yield from self._probe_all(job, subjects, self._traces, room, fault)
            return
        changed = (apply_method(job.method, trace) for trace in traces)
        while group := _as_many_as_fit(changed, lambda s: [s.trace], self._traces, room // 2):
            held = [subject.trace for subject in group]
            with self._model.clock("answer"):
                self._model.replies(held)
            still_wanted = (subject for subject in group if subject.trace.sample.id in wanted)
            yield from self._probe_all(job, still_wanted, self._traces + held, room // 2, fault)
            del group, held  # before the next are made

    def _probe_all(
        self,
        job: Job,
        subjects: Iterator[Subject],
        held: Sequence[Trace],
        room: int,
        fault: Fault | None,
    ) -> Iterator[Result]:
        probed = (_probe(job, subject, fault) for subject in subjects)
        while group := _as_many_as_fit(probed, _Probed.undecoded, held, room):
            with self._model.clock("edited answer"):
                self._model.replies([answer for one in group for answer in one.undecoded()])
            while group:
                yield self._result(job, group.popleft())

    def _result(self, job: Job, probed: _Probed) -> Result:
        trace, unprobed, finding, method_skipped = probed
        if trace.scene not in self._previews:
            self._previews[trace.scene] = previews(trace.sample, trace.clips)
        media, files = self._previews[trace.scene]
        answer = unprobed
        fields: dict[str, Any] = {"media": media, "kept": finding is not None}
        fields["method_skipped"] = method_skipped
        if job.probe.changes_answer:
            fields["baseline"] = unprobed
        if isinstance(finding, Finding):
            try:
                answer, found, arrays = _as_saved(job, trace, unprobed, finding)
                fields, files = fields | found, files | arrays
            except Exception as error:
                finding = as_own_fault(error)
        if isinstance(finding, NotApplicable):
            fields["skipped"] = str(finding)
        elif isinstance(finding, Fault):  # the model's answer still counts, but not as the probe's
            fields["error"] = finding.reason
            answer = Answer() if job.probe.changes_answer else unprobed
        record = new_record(trace.sample, **fields).answered(answer)
        return Result(record, files, trace.model.clock.take(), trace.scene.box_units)


def _as_many_as_fit(
    items: Iterator[T],
    undecoded: Callable[[T], Sequence[Trace | JointReply]],
    held: Sequence[Trace],
    room: int,
) -> deque[T]:
    """Take items whose traces can wait to be decoded together, in `room` bytes beside `held`.

    A first item with none goes alone, so that its result is written at once.
    """
    footprint, waiting, taken = Footprint(), False, deque[T]()
    footprint.add(held)
    limit = footprint.nbytes + room
    for item in items:
        taken.append(item)
        before = footprint.nbytes
        for answer in undecoded(item):
            footprint.add(answer.traces if isinstance(answer, JointReply) else [answer])
            waiting = True
        with_another_such = 2 * footprint.nbytes - before
        if not waiting or with_another_such > limit:
            break
    return taken


def _probe(job: Job, subject: Subject, fault: Fault | None) -> _Probed:
    trace = subject.trace
    answer = _score(job, trace, trace)
    if not is_kept(answer, job.settings.keep):
        return _Probed(trace, answer, None, bool(subject.unfit))
    if subject.unfit:
        return _Probed(trace, answer, NotApplicable(subject.unfit), method_skipped=True)
    if fault:
        return _Probed(trace, answer, fault)
    try:
        with trace.model.clock("probe"), without_plain_passes(job.probe, job.method, trace):
            finding = job.probe.run(trace)
        if not isinstance(finding, Finding):
            raise TypeError(f"{job.probe.name}'s run must return a Finding, not {finding!r:.80}")
        return _Probed(trace, answer, finding)
    except NotApplicable as reason:
        return _Probed(trace, answer, reason.with_traceback(None))
    except Exception as error:
        return _Probed(trace, answer, as_own_fault(error))


def _score(job: Job, trace: Trace, answer: Trace | JointReply | Reply | str) -> Answer:
    if isinstance(answer, Trace | JointReply):
        answer = answer.reply
    text, cut_off = (answer, False) if isinstance(answer, str) else (answer.text, answer.cut_off)
    sample = replace(trace.sample, box_units=trace.scene.box_units, reply_cut_off=cut_off)
    return Answer.scored(text, job.task.score(sample, text), cut_off=cut_off)


def _as_saved(
    job: Job, trace: Trace, unprobed: Answer, finding: Finding
) -> tuple[Answer, dict[str, Any], dict[str, bytes]]:
    """The sample's answer, the finding's fields of its record, and the file of its arrays."""
    answer, files = unprobed, {}
    fields: dict[str, Any] = {"probe": plain_json(finding.values)}
    if finding.answer is not None:
        answer, fields["baseline"] = _score(job, trace, finding.answer), unprobed
    fields["conditions"] = {
        name: _score(job, trace, reply) for name, reply in finding.conditions.items()
    }
    if finding.arrays:
        arrays = {name: np.ascontiguousarray(array) for name, array in finding.arrays.items()}
        files[arrays_file(trace.sample.id)] = save(arrays)
    return answer, fields, files
