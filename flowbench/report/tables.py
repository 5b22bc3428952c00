"""A run's results as tables, which the terminal, the page and a notebook all show."""

from collections.abc import Sequence
from typing import Any

from flowbench.results.pieces import Piece, Table
from flowbench.results.records import Summary
from flowbench.results.run import Run
from flowbench.results.statistics import Estimate

CONDITIONS = "Conditions"


def counts(run: Run) -> str:
    summary, manifest = run.summary, run.manifest
    parts = [f"{summary.n} seen"]
    if manifest.model is not None:
        parts += [f"{summary.n_kept} kept (--keep {manifest.keep})", f"{summary.n_probed} probed"]
    parts.append(f"{summary.n_failed} failed")
    return ", ".join(parts) + (
        "." if summary.complete else f". Unfinished, of {manifest.n_planned}."
    )


def result_tables(run: Run) -> list[Piece]:
    """The answers' scores. A probe's own pieces come beside these."""
    summary = run.summary
    if run.manifest.task == "ask":
        return [_replies(run)]
    tables: list[Piece] = [_metrics(summary)]
    if categories := _categories(summary):
        tables.append(categories)
    if (effect := summary.effect) and effect.difference:
        tables.append(
            Table(
                title="Paired difference",
                caption="The interval is 95%, clustered by picture.",
                columns=[f"{summary.label} - baseline", "fixed", "broken"],
                rows=[[scaled(summary, "score", effect.difference), effect.fixed, effect.broken]],
                headline=True,
            )
        )
    if summary.conditions and summary.metrics:
        tables.append(_conditions(summary))
    return tables


def timing(summary: Summary) -> Table:
    total = sum(summary.seconds.values())
    stages = [*summary.seconds.items(), ("total", total)]
    return Table(
        title="Time by stage",
        columns=["stage", "ms a sample", "share (%)"],
        rows=[[stage, 1000 * seconds, 100 * seconds / total] for stage, seconds in stages],
    )


def scaled(summary: Summary, metric: str, value: Estimate | None) -> Estimate | None:
    """Shares are shown in percent."""
    return value if value is None or _is_raw(summary, metric) else value.within(-1, 1).percent


def heading(summary: Summary, metric: str) -> str:
    return metric if _is_raw(summary, metric) else f"{metric} (%)"


def _is_raw(summary: Summary, metric: str) -> bool:
    return metric.rpartition("/")[2] in summary.raw_scale or "*" in summary.raw_scale


def _sides(summary: Summary) -> dict[str, dict[str, Estimate]]:
    if summary.baseline is None:
        return {"plain model" if summary.label != "score" else "answers": summary.metrics}
    return {"baseline": summary.baseline, summary.label: summary.metrics}


def _rows(summary: Summary, metrics: Sequence[str]) -> list[list[Any]]:
    sides = _sides(summary).values()
    return [
        [heading(summary, metric), *(scaled(summary, metric, side.get(metric)) for side in sides)]
        for metric in metrics
    ]


def _metrics(summary: Summary) -> Table:
    unreadable = [summary.n_unreadable_baseline, summary.n_unreadable][-len(_sides(summary)) :]
    rows = _rows(summary, [metric for metric in summary.metrics if "/" not in metric])
    return Table(
        title="Metrics",
        caption="With 95% intervals." if rows else "No sample has a reference to score against.",
        columns=["", *_sides(summary)],
        rows=[*rows, ["unreadable replies", *unreadable]],
        headline=True,
    )


def _categories(summary: Summary) -> Table | None:
    first = next(iter(summary.metrics), "")
    rows = _rows(summary, [metric for metric in summary.metrics if metric.endswith(f"/{first}")])
    return (
        Table(title="By category", columns=["", *_sides(summary)], rows=rows, headline=True)
        if rows
        else None
    )


def _conditions(summary: Summary) -> Table:
    first = next(iter(summary.metrics))
    return Table(
        title=CONDITIONS,
        caption="Differences are from the plain model on the same samples.",
        columns=["", "n", heading(summary, first), "difference", "fixed", "broken", "unreadable"],
        rows=[
            [
                name,
                found.n,
                scaled(summary, first, found.metrics.get(first)),
                scaled(summary, "score", found.difference),
                found.fixed,
                found.broken,
                found.n_unreadable,
            ]
            for name, found in summary.conditions.items()
        ],
        headline=summary.baseline is not None or not summary.pieces,
    )


def _replies(run: Run) -> Table:
    record = run.samples[0]
    answers = {"baseline": record.baseline} if record.baseline else {}
    answers |= {run.summary.label: record, **record.conditions}
    rows: list[list[Any]] = [[name, answer.prediction] for name, answer in answers.items()]
    return Table(title=record.prompt, columns=["", "reply"], rows=rows, headline=True)


def cell_text(cell: Any) -> str:
    """A value as every view prints it."""
    if isinstance(cell, Estimate):
        if cell.low is None or cell.high is None:
            return cell_text(cell.value)
        size = max(abs(cell.low), abs(cell.high))
        value, low, high = (_number(end, size) for end in (cell.value, cell.low, cell.high))
        return f"{value} [{low}, {high}]"
    if isinstance(cell, float):
        return _number(cell, abs(cell))
    return "" if cell is None else str(cell)


def _number(value: float, size: float) -> str:
    if size and not 0.002 <= size < 1e6:
        return f"{value:.2g}"
    return f"{value:z.{3 if 0 < size < 2 else 1}f}"
