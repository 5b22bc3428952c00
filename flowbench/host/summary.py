"""From a run's samples to summary.json."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

from flowbench.errors import FlowbenchError
from flowbench.host.probe import Overview, Probe
from flowbench.host.registry import registry
from flowbench.host.task import Task
from flowbench.results import statistics
from flowbench.results.records import Outcome, Record, Summary, plain_json
from flowbench.results.run import Run

log = logging.getLogger("flowbench")


def summarise(run: Run, task: Task, probe: Probe | None, seconds: Mapping[str, float]) -> Summary:
    manifest, records = run.manifest, [record for record in run.samples if not record.error]
    plain = [record.answered(record.baseline) if record.baseline else record for record in records]
    changed = any(record.baseline for record in records)
    effect = outcome(task, records, plain) if changed else None
    conditions = {}
    for name in dict.fromkeys(name for record in records for name in record.conditions):
        own = [record for record in plain if name in record.conditions]
        conditions[name] = outcome(task, [r.answered(r.conditions[name]) for r in own], own)

    notes, overview = _notes(run, records), Overview()
    if probe is not None and run.probed:
        try:
            overview = probe.summarise(run)
        except Exception as error:  # hours of samples must still get their metrics and page
            log.debug("The probe's summary failed", exc_info=True)
            notes.append(f"{probe.name} could not sum up its results: {error!r}")
    n_kept = sum(record.kept for record in records)
    reached = manifest.until_kept is not None and n_kept >= manifest.until_kept
    metrics = effect.metrics if effect else task.metrics(records)
    return Summary(
        n=len(run.samples),
        n_failed=len(run.samples) - len(records),
        n_kept=n_kept,
        n_probed=len(run.probed),
        n_unreadable=sum(record.unreadable for record in records),
        complete=reached or len(run.samples) >= manifest.n_planned,
        metrics=metrics,
        baseline=task.metrics(plain) if changed else None,
        effect=effect,
        n_unreadable_baseline=sum(record.unreadable for record in plain) if changed else None,
        conditions=conditions,
        probe=plain_json(overview.values),
        label=probe.label if probe else manifest.plugin,
        raw_scale=[name for name in ("score", *metrics) if not task.is_share(name)],
        notes=notes,
        pieces=list(overview.pieces),
        seconds=dict(seconds),
    )


def summarise_unfinished(run: Run) -> Summary:
    """With the task's and the probe's own summaries, if they are at hand."""
    task = task_of(run)
    summary = summarise(run, task or Task(), probe_of(run), {})
    if task is None:
        summary.notes.append(
            f"The task {run.manifest.task} is not at hand: this is the mean score."
        )
    return summary


def task_of(run: Run) -> Task | None:
    """The run's task, if it is installed and can give its metrics without its data."""
    with suppress(FlowbenchError):
        task = registry(*run.load).task(run.manifest.task, run.manifest.task_options)
        return None if task.metrics_need_data else task
    return None


def probe_of(run: Run) -> Probe | None:
    with suppress(FlowbenchError):
        return (
            registry(*run.load).probes[run.manifest.plugin].configure(run.manifest.plugin_options)
        )
    return None


def outcome(task: Task, edited: Sequence[Record], plain: Sequence[Record]) -> Outcome:
    """`edited` and `plain` are the same samples."""
    pairs = list(zip(edited, plain, strict=True))
    gains = [
        (a.score - b.score, a.group)
        for a, b in pairs
        if a.score is not None and b.score is not None
    ]
    return Outcome(
        n=len(pairs),
        metrics=task.metrics(edited),
        difference=statistics.mean(*zip(*gains, strict=True)) if gains else None,
        fixed=sum(a.correct is True and b.correct is False for a, b in pairs),
        broken=sum(a.correct is False and b.correct is True for a, b in pairs),
        n_unreadable=sum(record.unreadable for record in edited),
    )


def _notes(run: Run, records: Sequence[Record]) -> list[str]:
    notes, manifest = [], run.manifest
    kept = sum(record.kept for record in records)
    if records and not kept and manifest.model is not None:
        how = "rightly" if manifest.keep == "correct" else "wrongly"
        notes.append(
            f"No sample was probed: --keep {manifest.keep} takes those answered {how}, and none of "
            f"the {len(records)} was. Use --keep all to probe them all."
        )
    elif kept < (manifest.until_kept or 0) and len(run.samples) >= manifest.n_planned:
        notes.append(f"The samples ran out with {kept} kept, of {manifest.until_kept} asked for.")
    for reason, count in Counter(r.skipped for r in records if r.skipped).most_common(3):
        notes.append(f"{count} kept but not probed. {reason}")
    failed = [record for record in run.samples if record.error]
    notes += [f"{record.id} failed. {record.error}" for record in failed[:3]]
    if len(failed) > 3:
        notes.append(f"{len(failed) - 3} more failed; samples.jsonl has the reasons.")
    return notes
