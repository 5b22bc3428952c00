"""Checks for a task and for a probe. Each raises AssertionError with what is wrong."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from flowbench.api.publishing import publish
from flowbench.host.overview import checked_overview
from flowbench.host.probe import Probe
from flowbench.host.task import Task
from flowbench.inputs.sample import Sample
from flowbench.model.model import Model
from flowbench.results.records import Answer, Record, Settings
from flowbench.runner.job import Job, read_split, require
from flowbench.runner.loop import run_jobs
from flowbench.runner.pool import LocalPool
from flowbench.runner.results import new_record


def check_task(task: Task, data: Path | None = None) -> list[Sample]:
    """Ids are unique and stable, media open, a reference scores and an empty reply does not."""
    samples = read_split(task, data)
    _expect(samples == read_split(task, data), "two reads give different samples")
    task.prepare(samples)
    records = []
    for sample in samples[:50]:
        for media in sample.media:
            media.load()
        if sample.references:
            right, empty = (
                Answer.scored(r, task.score(sample, r)) for r in (sample.references[0], "")
            )
            _expect(right.correct, f"{sample.id}: its own reference counts as wrong")
            _expect(not empty.correct, f"{sample.id}: an empty reply counts as right")
            records.append(new_record(sample).answered(right))
    _expect(not records or task.metrics(records), "it has references but no metric")
    return samples


def check_probe(probe: Probe, model: Model, samples: Sequence[Sample]) -> list[Record]:
    """It runs, sums up and draws, and its answers do not depend on the samples' order."""
    require(probe, model.checkpoint)
    settings = Settings(plugin=probe.name, task="check", model=model.checkpoint.source)
    by_order = []
    for order in (list(samples), list(samples)[::-1]):
        with TemporaryDirectory() as folder:
            job = Job(settings, probe, Task(), model.checkpoint, order)
            [run] = publish(run_jobs([job], LocalPool(model), [Path(folder)], quiet=True))
            _expect(not run.summary.n_failed and run.probed, " ".join(run.summary.notes))
            probe.explain()  # these two for the traceback of a fault
            probe.summarise(run)
            _, faults = checked_overview(probe, run)
            _expect(not faults, " ".join(faults))
            for record in run.probed:
                probe.view(run, record)
        by_order.append(run.samples)
    forwards, backwards = by_order
    for first, second in zip(forwards, reversed(backwards), strict=True):
        same = (first.prediction, first.conditions) == (second.prediction, second.conditions)
        _expect(same, f"{first.id}: its answers depend on the other samples, or on chance")
    return forwards


def _expect(condition: object, fault: str) -> None:
    if not condition:
        raise AssertionError(fault)
