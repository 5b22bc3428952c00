"""Comparisons as tables: a row for each method, and a column for each task and metric."""

from collections.abc import Sequence
from typing import Any

from flowbench.report import captions
from flowbench.report.comparison.results import Comparison, Method
from flowbench.results.pieces import Table

Cells = dict[str, Any]
"""A part of one row, by the columns' headings."""
SECONDS = "seconds a sample"
TIMES = "A method's time includes the plain answer that it is compared with."
PAIRED = "Each run is paired with the first, in a t test that is clustered by picture."


def comparison_tables(comparisons: Sequence[Comparison]) -> list[Table]:
    """One table for one metric. Several metrics' differences and counts get tables of their own."""
    if _is_one_metric(comparisons):
        return [flat_table(comparisons)]
    tables = [_values_table(comparisons), _differences_table(comparisons)]
    return [table for table in (*tables, _counts_table(comparisons)) if table.rows]


def flat_table(comparisons: Sequence[Comparison]) -> Table:
    """Everything in one table, with a row for each method."""
    is_one_metric, rows = _is_one_metric(comparisons), _empty_rows(comparisons)
    for comparison in comparisons:
        for method in comparison.methods:
            cells: Cells = {}
            for metric, heading in comparison.headings.items():
                prefix = "" if is_one_metric else f"{metric} "
                difference = method.differences.get(metric)
                cells[heading] = method.values[metric]
                cells[f"{prefix}difference"] = difference and difference.estimate
                cells[f"{prefix}p"] = difference and difference.p
            cells |= _counts(method, comparisons)
            rows[method.name] |= _under_benchmark(cells, comparison, comparisons)
    in_metric = f"The difference is in {next(iter(comparisons[0].headings))}."
    caption = captions.sentences(
        _notes(comparisons), PAIRED, in_metric if is_one_metric else "", _cut_off_note(comparisons)
    )
    return _table("Comparison", caption, list(rows.values()), comparisons)


def _values_table(comparisons: Sequence[Comparison]) -> Table:
    rows = _empty_rows(comparisons)
    for comparison in comparisons:
        for method in comparison.methods:
            cells = {heading: method.values[m] for m, heading in comparison.headings.items()}
            rows[method.name] |= _under_benchmark(cells, comparison, comparisons)
    return _table("Comparison", _notes(comparisons), list(rows.values()), comparisons)


def _differences_table(comparisons: Sequence[Comparison]) -> Table:
    rows = [
        _benchmark_cell(comparison, comparisons)
        | {
            "run": method.name,
            "against": comparison.methods[0].name,
            "metric": comparison.headings[metric],
            "difference": difference.estimate,
            "p": difference.p,
        }
        for comparison in comparisons
        for method in comparison.methods
        for metric, difference in method.differences.items()
    ]
    return _table("Paired differences", PAIRED, rows, comparisons)


def _counts_table(comparisons: Sequence[Comparison]) -> Table:
    rows = [
        _benchmark_cell(comparison, comparisons)
        | {"run": method.name}
        | _counts(method, comparisons)
        | _time(method)
        for comparison in comparisons
        for method in comparison.methods
    ]
    has_times = any(SECONDS in row for row in rows)
    caption = captions.sentences(_cut_off_note(comparisons), TIMES * has_times)
    return _table("Replies", caption, rows, comparisons)


def _time(method: Method) -> Cells:
    by_stage = method.run.summary.seconds
    return {SECONDS: sum(by_stage.values())} if by_stage else {}


def _counts(method: Method, comparisons: Sequence[Comparison]) -> Cells:
    cells = {"fixed": method.fixed, "broken": method.broken, "unreadable": method.n_unreadable}
    return cells | ({"cut off": method.n_cut_off} if _cut_off_note(comparisons) else {})


def _cut_off_note(comparisons: Sequence[Comparison]) -> str:
    methods = (method for comparison in comparisons for method in comparison.methods)
    return captions.CUT_OFF if any(method.n_cut_off for method in methods) else ""


def _notes(comparisons: Sequence[Comparison]) -> str:
    notes = []
    for comparison in comparisons:
        benchmark = f"{comparison.benchmark}: " if len(comparisons) > 1 else ""
        notes += [f"{benchmark}n = {comparison.n_samples}.", *comparison.notes]
    metrics = (metric for comparison in comparisons for metric in comparison.headings)
    return captions.sentences(*notes, captions.official_note(metrics))


def _is_one_metric(comparisons: Sequence[Comparison]) -> bool:
    return sum(len(comparison.headings) for comparison in comparisons) == 1


def _empty_rows(comparisons: Sequence[Comparison]) -> dict[str, Cells]:
    return {m.name: {"run": m.name} for comparison in comparisons for m in comparison.methods}


def _under_benchmark(cells: Cells, comparison: Comparison, among: Sequence[Comparison]) -> Cells:
    prefix = f"{comparison.benchmark} " if len(among) > 1 else ""
    return {prefix + heading: cell for heading, cell in cells.items()}


def _benchmark_cell(comparison: Comparison, among: Sequence[Comparison]) -> Cells:
    return {"task": comparison.benchmark} if len(among) > 1 else {}


def _table(title: str, caption: str, rows: Sequence[Cells], of: Sequence[Comparison]) -> Table:
    columns = list(dict.fromkeys(heading for row in rows for heading in row))
    cells = [[row.get(heading) for heading in columns] for row in rows]
    table = Table(title=title, caption=caption, columns=columns, rows=cells)
    return captions.explaining_gaps(table, max(comparison.n_pictures for comparison in of))
