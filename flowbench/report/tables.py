"""A run's results as tables, which the terminal, the page and a notebook all show."""

import math
from collections.abc import Sequence
from typing import Any

from flowbench.report import captions
from flowbench.report.cells import heading, in_shown_units
from flowbench.results.pieces import Piece, Table
from flowbench.results.records import MEAN_SCORE, Answer, Outcome, Record, Summary, overall
from flowbench.results.run import Run
from flowbench.results.statistics import Estimate


def counts(run: Run) -> str:
    """One line on how many samples the run has, and whether that is all."""
    summary, manifest = run.summary, run.manifest
    if manifest.model is None:
        if summary.complete and manifest.data is None:  # the file may be all that was read
            return f"{summary.n} answered."
        return f"{summary.n} of {manifest.n_planned} answered."
    line = (
        f"{summary.n} seen, {summary.n_kept} kept (--keep {manifest.keep}), "
        f"{summary.n_probed} probed, {summary.n_failed} failed."
    )
    return line if summary.complete else f"{line} Unfinished, of {manifest.n_planned}."


def run_pieces(run: Run) -> list[Piece]:
    """The scores, then the probe's pieces. The conditions come last, as their table is long."""
    summary = run.summary
    pieces: list[Piece | None]
    if run.manifest.task == "ask":
        pieces = [_replies(run), *summary.pieces]
    else:
        scores = _metrics(summary), _categories(summary), _effect(summary)
        pieces = [*scores, *summary.pieces, _conditions(summary)]
    n_pictures = len({record.group for record in run.answered})
    return [
        captions.explaining_gaps(piece, n_pictures) if isinstance(piece, Table) else piece
        for piece in pieces
        if piece
    ]


def unprobed_name(run: Run, record: Record) -> str:
    """What gave the answer that the probe started from: the method, if that changed the sample."""
    return "baseline" if record.method_skipped else run.summary.under or "baseline"


def timing(summary: Summary) -> Table:
    total = sum(summary.seconds.values())
    stages = [
        (stage, seconds) for stage, seconds in summary.seconds.items() if seconds > total / 1000
    ]
    stages.append(("total", total))
    return Table(
        title="Time by stage",
        caption="The mean time of a sample, once the model is loaded.",
        columns=["stage", "ms a sample", "share (%)"],
        rows=[[stage, 1000 * seconds, round(100 * seconds / total)] for stage, seconds in stages],
    )


def _metrics(summary: Summary) -> Table:
    sides, names = _sides(summary), captions.official_beside_ours(overall(summary.metrics))
    unreadable = [summary.n_unreadable_baseline, summary.n_unreadable][-len(sides) :]
    cut_off = [summary.n_cut_off_baseline, summary.n_cut_off][-len(sides) :]
    rows = [*_metric_rows(summary, names), ["unreadable replies", *unreadable]]
    if any(cut_off):
        rows.append(["cut-off replies", *cut_off])
    caption = captions.sentences(
        "The task's scores of all answered samples."
        if names
        else "No sample has a reference to score against.",
        captions.official_note(names),
        captions.CUT_OFF if any(cut_off) else "",
    )
    return Table(title="Metrics", caption=caption, columns=["", *sides], rows=rows, headline=True)


def _categories(summary: Summary) -> Table | None:
    """The headline metric of each category, and its official twin."""
    first = next(iter(summary.metrics), "")
    endings = f"/{first}", f"/{captions.OFFICIAL}{first}"
    names = captions.official_beside_ours(n for n in summary.metrics if n.endswith(endings))
    if not names:
        return None
    rows = _metric_rows(summary, names)
    caption, columns = "The first metric within each category of samples.", ["", *_sides(summary)]
    return Table(title="By category", caption=caption, columns=columns, rows=rows, headline=True)


def _effect(summary: Summary) -> Table | None:
    effect = summary.effect
    if effect is None or not (differences := _differences(effect)):
        return None
    rows: list[list[Any]] = [
        [_heading(summary, name), _shown(summary, name, differences[name])]
        for name in captions.official_beside_ours(differences)
    ]
    return Table(
        title="Paired difference",
        caption="What the probe changes on the same samples, clustered by picture.",
        columns=["", f"{summary.label} - {summary.under or 'baseline'}"],
        rows=[*rows, ["fixed", effect.fixed], ["broken", effect.broken]],
        headline=True,
    )


def _conditions(summary: Summary) -> Table | None:
    if not (summary.conditions and summary.metrics):
        return None
    outcomes, metric = summary.conditions.values(), next(iter(summary.metrics))
    compared = metric if any(metric in outcome.differences for outcome in outcomes) else MEAN_SCORE
    any_cut_off = any(outcome.n_cut_off for outcome in outcomes)
    columns = ["", "n", _heading(summary, metric), "difference", "fixed", "broken", "unreadable"]
    reference = summary.under or "the plain model"
    return Table(
        title="Conditions",
        caption=captions.sentences(
            "A row for each other edit that the model answered under.",
            f"The difference is in {compared}, from {reference} on the same samples.",
            captions.CUT_OFF if any_cut_off else "",
        ),
        columns=columns + ["cut off"] * any_cut_off,
        rows=[
            [
                name,
                outcome.n,
                _shown(summary, metric, outcome.metrics.get(metric)),
                _shown(summary, compared, _differences(outcome).get(compared)),
                outcome.fixed,
                outcome.broken,
                outcome.n_unreadable,
                *[outcome.n_cut_off] * any_cut_off,
            ]
            for name, outcome in summary.conditions.items()
        ],
        headline=summary.baseline is not None or not summary.pieces,
    )


def _replies(run: Run) -> Table | None:
    """For `ask`, whose one sample needs no metrics."""
    if not run.samples:
        return None
    record = run.samples[0]
    answers: dict[str, Answer] = {run.summary.label: record}
    if record.baseline or record.method_skipped:
        answers = {unprobed_name(run, record): record.baseline or record}
        answers |= {run.summary.label: record} if record.probe is not None else {}
    answers |= record.conditions
    rows: list[list[Any]] = [
        [f"{name} (cut off)" if answer.cut_off else name, answer.prediction]
        for name, answer in answers.items()
    ]
    caption = captions.CUT_OFF if any(answer.cut_off for answer in answers.values()) else ""
    return Table(
        title=record.prompt, caption=caption, columns=["", "reply"], rows=rows, headline=True
    )


def _sides(summary: Summary) -> dict[str, dict[str, Estimate]]:
    """The metrics under each column's heading."""
    if summary.baseline is None:
        unprobed = "answers" if summary.label == "score" else summary.under or "plain model"
        return {unprobed: summary.metrics}
    return {summary.under or "baseline": summary.baseline, summary.label: summary.metrics}


def _metric_rows(summary: Summary, metrics: Sequence[str]) -> list[list[Any]]:
    sides = _sides(summary).values()
    return [
        [_heading(summary, name), *(_shown(summary, name, side.get(name)) for side in sides)]
        for name in metrics
    ]


def _differences(outcome: Outcome) -> dict[str, Estimate]:
    """By metric, or in the mean score for a summary that has only that."""
    return outcome.differences or ({MEAN_SCORE: outcome.difference} if outcome.difference else {})


def _heading(summary: Summary, metric: str) -> str:
    return heading(metric, is_share=summary.is_share(metric))


def _shown(summary: Summary, metric: str, value: Estimate | None) -> Estimate:
    return in_shown_units(value or Estimate(math.nan), is_share=summary.is_share(metric))
