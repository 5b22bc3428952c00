"""From a run's samples to summary.json."""

from collections import Counter
from collections.abc import Mapping, Sequence

from flowbench.host.outcome import ScoredAnswers
from flowbench.host.overview import checked_overview
from flowbench.host.probe import Overview, Probe
from flowbench.host.run_plugins import probe_of, task_of
from flowbench.host.task import Task
from flowbench.results.records import MEAN_SCORE, Outcome, Record, Summary
from flowbench.results.run import Run


def summarise(run: Run, task: Task, probe: Probe | None, seconds: Mapping[str, float]) -> Summary:
    manifest, records = run.manifest, [record for record in run.samples if not record.error]
    answers = ScoredAnswers(task, records)
    plain_records = [r.answered(r.baseline) if r.baseline else r for r in records]
    changes_answer = any(record.baseline for record in records)
    plain = ScoredAnswers(task, plain_records) if changes_answer else None

    overview, faults = checked_overview(probe, run) if probe and run.probed else (Overview(), [])
    n_kept = sum(record.kept for record in records)
    enough_kept = manifest.until_kept is not None and n_kept >= manifest.until_kept
    return Summary(
        n=len(run.samples),
        n_failed=len(run.samples) - len(records),
        n_kept=n_kept,
        n_probed=len(run.probed),
        n_unreadable=answers.n_unreadable,
        n_cut_off=answers.n_cut_off,
        complete=enough_kept or len(run.samples) >= manifest.n_planned,
        split_size=manifest.n_planned if manifest.model is None else None,
        metrics=answers.metrics,
        baseline=plain.metrics if plain else None,
        effect=answers.outcome(plain) if plain else None,
        n_unreadable_baseline=plain.n_unreadable if plain else None,
        n_cut_off_baseline=plain.n_cut_off if plain else None,
        conditions=_conditions(task, plain_records),
        probe=dict(overview.values),
        label=probe.label if probe else manifest.plugin,
        raw_scale=[name for name in (MEAN_SCORE, *answers.metrics) if not task.is_share(name)],
        notes=[*_notes(run, records), *faults],
        pieces=list(overview.pieces),
        seconds=dict(seconds),
    )


def summarise_saved(run: Run) -> Summary:
    """Sum up a folder that has no summary, with its task and probe if they are at hand."""
    task = task_of(run)
    summary = summarise(run, task or Task(), probe_of(run), {})
    if task is None:
        summary.notes.append(
            f"The task {run.manifest.task} is not at hand: this is the mean score."
        )
    return summary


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
    kept, saw_all = sum(record.kept for record in records), len(run.samples) >= manifest.n_planned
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
    failed = [record for record in run.samples if record.error]
    notes += [f"{record.id} failed. {record.error}" for record in failed[:3]]
    if len(failed) > 3:
        notes.append(f"{len(failed) - 3} more failed; samples.jsonl has the reasons.")
    return notes
