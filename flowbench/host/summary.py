"""From a run's samples to summary.json."""

from collections import Counter
from collections.abc import Mapping, Sequence

from flowbench.host.outcome import ScoredAnswers
from flowbench.host.overview import checked_explanation, checked_overview
from flowbench.host.probe import Overview, Probe
from flowbench.host.run_plugins import method_of, probe_of, task_of
from flowbench.host.task import Task
from flowbench.results.records import MEAN_SCORE, Outcome, Record, Summary
from flowbench.results.run import Run


def summarise(
    run: Run,
    task: Task,
    probe: Probe | None,
    seconds: Mapping[str, float],
    method: Probe | None = None,
) -> Summary:
    """The plain model is scored on all that it answered, whether or not the probe then failed."""
    manifest, records = run.manifest, run.answered
    answers = ScoredAnswers(task, records)
    paired = _with_plain_answers(records)
    plain = effect = None
    if any(record.baseline for record in run.samples):
        plain = ScoredAnswers(task, _with_plain_answers(run.samples))
        is_same = len(paired) == len(plain.records)
        effect = answers.outcome(plain if is_same else ScoredAnswers(task, paired))

    overview, faults = checked_overview(probe, run) if probe and run.probed else (Overview(), [])
    label, under = probe.label if probe else manifest.plugin, method.label if method else None
    under = under or manifest.under
    n_kept = sum(record.kept for record in run.samples)
    enough_kept = manifest.until_kept is not None and n_kept >= manifest.until_kept
    return Summary(
        n=len(run.samples),
        n_failed=sum(bool(record.error) for record in run.samples),
        n_kept=n_kept,
        n_probed=len(run.probed),
        n_unreadable=answers.n_unreadable,
        n_cut_off=answers.n_cut_off,
        complete=enough_kept or len(run.samples) >= manifest.n_planned,
        split_size=manifest.n_planned if manifest.model is None else None,
        metrics=answers.metrics,
        baseline=plain.metrics if plain else None,
        effect=effect,
        n_unreadable_baseline=plain.n_unreadable if plain else None,
        n_cut_off_baseline=plain.n_cut_off if plain else None,
        conditions=_conditions(task, paired),
        probe=dict(overview.values),
        label=run_label(label, under),
        under=under,
        raw_scale=[name for name in (MEAN_SCORE, *answers.metrics) if not task.is_share(name)],
        explanation=checked_explanation(probe, method) if probe else None,
        result=overview.result,
        notes=[*_notes(run, records), *_failure_notes(run), *faults],
        pieces=list(overview.pieces),
        seconds=dict(seconds),
    )


def summarise_saved(run: Run) -> Summary:
    """Sum up a folder that has no summary, with its task and probe if they are at hand."""
    task = task_of(run)
    summary = summarise(run, task or Task(), probe_of(run), {}, method_of(run))
    if task is None:
        summary.notes.append(
            f"The task {run.manifest.task} is not at hand: this is the mean score."
        )
    return summary


def run_label(probe: str, under: str | None) -> str:
    return f"{probe} under {under}" if under else probe


def _with_plain_answers(records: Sequence[Record]) -> list[Record]:
    """The samples that the plain model answered, each with that answer."""
    return [r.answered(r.baseline) if r.baseline else r for r in records if r.has_plain_answer]


def _conditions(task: Task, plain: Sequence[Record]) -> dict[str, Outcome]:
    """Each condition beside the plain model, on the samples that have that condition."""
    outcomes = {}
    plain_on: dict[tuple[str, ...], ScoredAnswers] = {}
    for name in dict.fromkeys(name for record in plain for name in record.conditions):
        before = [record for record in plain if name in record.conditions]
        after = [record.answered(record.conditions[name]) for record in before]
        ids = tuple(record.id for record in before)
        if ids not in plain_on:
            plain_on[ids] = ScoredAnswers(task, before)
        outcomes[name] = ScoredAnswers(task, after).outcome(plain_on[ids])
    return outcomes


def _notes(run: Run, records: Sequence[Record]) -> list[str]:
    notes, manifest = [], run.manifest
    kept = sum(record.kept for record in run.samples)
    saw_all = len(run.samples) >= manifest.n_planned
    if manifest.model is None:
        if not saw_all:
            notes.append(
                f"Only {len(run.samples)} of {manifest.n_planned} samples are answered. The "
                "metrics are of those alone, so they are not the benchmark's score."
            )
    elif records and not kept:
        how = "rightly" if manifest.keep == "correct" else "wrongly"
        notes.append(
            f"No sample was probed: --keep {manifest.keep} takes those answered {how}, and none of "
            f"the {len(records)} was. Use --keep all to probe them all."
        )
    elif kept < (manifest.until_kept or 0) and saw_all:
        notes.append(f"The samples ran out with {kept} kept, of {manifest.until_kept} asked for.")
    for reason, count in Counter(r.skipped for r in records if r.skipped).most_common(3):
        notes.append(f"{count} kept but not probed. {reason}")
    return notes


def _failure_notes(run: Run) -> list[str]:
    failed = [record for record in run.samples if record.error]
    notes = [f"{record.id} failed. {record.error}" for record in failed[:3]]
    if len(failed) > 3:
        notes.append(f"{len(failed) - 3} more failed; samples.jsonl has the reasons.")
    if n_answered := sum(record.has_plain_answer for record in failed):
        where = "the metrics"
        if any(record.baseline for record in run.samples):
            where = "the baseline, but not in the probe's metrics or the paired difference"
        notes.append(f"The probe failed on {n_answered} answered samples. They count in {where}.")
    return notes
