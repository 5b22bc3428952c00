"""Tables as CSV, Markdown or LaTeX. Text stays text in each."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tabulate import tabulate

from flowbench.report.cells import cell_text, printable
from flowbench.results.pieces import Table
from flowbench.results.statistics import Estimate

CHANGED_BY_SPREADSHEETS = re.compile(r"\s*[=+\-@]|[\t\r]|0\d+$|\d{16,}$")
"""Text that would be run as a formula, or lose its leading zeros or its last digits."""


def as_csv(table: Table) -> str:
    """A column of estimates becomes three columns: the value, and the ends of its interval."""
    header: list[str] = []
    rows: list[list[Any]] = [[] for _ in table.rows]
    for index, name in enumerate(table.columns):
        cells = [row[index] for row in table.rows]
        has_estimates = any(isinstance(cell, Estimate) for cell in cells)
        header += [name, f"{name} low", f"{name} high"] if has_estimates else [name]
        for row, cell in zip(rows, cells, strict=True):
            row += _value_and_ends(cell) if has_estimates else [cell]
    return csv_text([header, *rows])


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([_csv_cell(cell) for cell in row] for row in rows)
    return text.getvalue()


def as_markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", text)

    body = _tabulated(table, "pipe", escape)
    return f"{body}\n\n{escape(_one_line(table.caption))}".rstrip() + "\n"


def as_latex(table: Table) -> str:
    """A `tabular` for the booktabs package, with the caption as a comment."""
    body = _tabulated(table, "latex_booktabs", str)
    # tabulate escapes all but these: a bar, which LaTeX prints as a dash, and a row's leading
    # bracket or star, which the end of the row before would take for its argument.
    body = re.sub(r"(?m)^( *)([\[*])", r"\1{\2}", body.replace("|", r"\textbar{}"))
    return f"% {_one_line(table.caption)}\n{body}\n"


def _tabulated(table: Table, form: str, escape: Callable[[str], str]) -> str:
    def text(cell: Any) -> str:
        return escape(_one_line(cell)) if isinstance(cell, str) else cell_text(cell)

    return tabulate(
        [[text(cell) for cell in row] for row in table.rows],
        [text(name) for name in table.columns],
        tablefmt=form,
        disable_numparse=True,
        colalign=["right" if numeric else "left" for numeric in table.numeric_columns]
        if table.rows
        else None,
    )


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def _value_and_ends(cell: Any) -> list[Any]:
    return [cell.value, cell.low, cell.high] if isinstance(cell, Estimate) else [cell, None, None]


def _csv_cell(cell: Any) -> Any:
    if isinstance(cell, str) and CHANGED_BY_SPREADSHEETS.match(cell):
        return f"'{cell}"
    return "NaN" if isinstance(cell, float) and math.isnan(cell) else cell
