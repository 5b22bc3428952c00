"""From a batch's prompts to its results: answer, score, filter, probe."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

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
from flowbench.runner.job import Job
from flowbench.runner.results import Result, new_record, previews

_Previews = tuple[list[Preview], dict[str, bytes]]


class _Probed(NamedTuple):
    trace: Trace
    plain: Answer
    finding: Finding | NotApplicable | None
    """None if the filter did not keep the sample."""

    @property
    def undecoded(self) -> list[Trace | JointReply]:
        """The finding's answers that are not text yet."""
        if not isinstance(self.finding, Finding):
            return []
        answers = self.finding.answer, *self.finding.conditions.values()
        return [answer for answer in answers if isinstance(answer, Trace | JointReply)]


def is_kept(answer: Answer, keep: Keep) -> bool:
    """The correctness filter. A sample with no reference always passes."""
    return keep == "all" or answer.correct is None or answer.correct == (keep == "correct")


def answer_and_probe(
    job: Job, model: Model, prompts: Sequence[Prompt], done: Collection[str]
) -> Iterator[Result]:
    """A result for each prompt that is not `done`, in order."""
    for prompt in prompts:
        model.remember(prompt.sample, prompt.scene)
    traces = model.read(prompts)
    with model.clock("answer"):
        model.replies(traces)
    wanted = deque(trace for trace in traces if trace.sample.id not in done)
    previews_by_scene: dict[Scene, _Previews] = {}
    while wanted:
        group = deque(_probe_some(job, traces, wanted))
        with model.clock("edited answer"):
            model.replies([answer for probed in group for answer in probed.undecoded])
        while group:
            yield _result(job, group.popleft(), previews_by_scene)


def _probe_some(job: Job, held: Sequence[Trace], wanted: deque[Trace]) -> Iterator[_Probed]:
    """Take samples from `wanted` whose edited traces can wait, within the budget, to be decoded.

    A first sample with none goes alone, so that its result is written at once.
    """
    footprint, waiting = Footprint(), False
    footprint.add(held)
    limit = footprint.nbytes + held[0].model.decoder.budget.edited
    while wanted:
        before = footprint.nbytes
        probed = _probe(job, wanted.popleft())
        yield probed
        for answer in probed.undecoded:
            footprint.add(answer.traces if isinstance(answer, JointReply) else [answer])
            waiting = True
        with_another_such = 2 * footprint.nbytes - before
        if not waiting or with_another_such > limit:
            return


def _probe(job: Job, trace: Trace) -> _Probed:
    plain = _score(job, trace, trace)
    if not is_kept(plain, job.settings.keep):
        return _Probed(trace, plain, None)
    try:
        with trace.model.clock("probe"):
            return _Probed(trace, plain, job.probe.run(trace))
    except NotApplicable as reason:
        return _Probed(trace, plain, reason.with_traceback(None))


def _score(job: Job, trace: Trace, answer: Trace | JointReply | Reply | str) -> Answer:
    if isinstance(answer, Trace | JointReply):
        answer = answer.reply
    text, cut_off = (answer, False) if isinstance(answer, str) else (answer.text, answer.cut_off)
    sample = replace(trace.sample, box_units=trace.scene.box_units, reply_cut_off=cut_off)
    return Answer.scored(text, job.task.score(sample, text), cut_off=cut_off)


def _result(job: Job, probed: _Probed, previews_by_scene: dict[Scene, _Previews]) -> Result:
    trace, answer, finding = probed
    sample = trace.sample
    if trace.scene not in previews_by_scene:
        previews_by_scene[trace.scene] = previews(sample, trace.clips)
    media, files = previews_by_scene[trace.scene]
    fields: dict[str, Any] = {"media": media, "kept": finding is not None}
    if job.probe.changes_answer:
        fields["baseline"] = probed.plain
    if isinstance(finding, NotApplicable):
        fields["skipped"] = str(finding)
    elif finding is not None:
        if finding.answer is not None:
            answer, fields["baseline"] = _score(job, trace, finding.answer), probed.plain
        fields["probe"] = plain_json(finding.values)
        fields["conditions"] = {
            name: _score(job, trace, reply) for name, reply in finding.conditions.items()
        }
        if finding.arrays:
            arrays = {name: np.ascontiguousarray(a) for name, a in finding.arrays.items()}
            files = files | {arrays_file(sample.id): save(arrays)}
    record = new_record(sample, **fields).answered(answer)
    return Result(record, files, trace.model.clock.take(), trace.scene.box_units)
