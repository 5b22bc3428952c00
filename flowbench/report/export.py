"""Pieces as numbers, and tables as Markdown, CSV or LaTeX. Text stays text in each."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from flowbench.report.tables import cell_text
from flowbench.results.pieces import Bars, Curves, Grid, Piece, Table
from flowbench.results.statistics import Estimate

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "\n": " "}
_LATEX |= {mark: f"\\{mark}" for mark in "&%$#_{}"}


def numbers(piece: Piece) -> Table | None:
    """What a piece shows, as a table."""
    rows: list[list[Any]]
    if isinstance(piece, Curves):
        columns = ["series", piece.x_label, piece.y_label, "low", "high"]
        rows = [
            [s.name, x, s.y[i], s.low and s.low[i], s.high and s.high[i]]
            for s in piece.series
            for i, x in enumerate(piece.x)
        ]
    elif isinstance(piece, Bars):
        columns = [piece.x_label, piece.y_label]
        rows = [list(pair) for pair in zip(piece.labels, piece.values, strict=True)]
    elif isinstance(piece, Grid):
        columns = [piece.unit, *piece.columns]
        rows = [[name, *row] for name, row in zip(piece.rows, piece.values, strict=True)]
    else:
        return piece if isinstance(piece, Table) else None
    return Table(title=piece.title, caption=piece.caption, columns=columns, rows=rows)


def as_csv(table: Table) -> str:
    """A column of estimates becomes three columns of numbers."""
    wide = [
        any(isinstance(row[i], Estimate) for row in table.rows) for i in range(len(table.columns))
    ]

    def spread(row: Sequence[Any], ends: Callable[[Any], list[Any]]) -> list[Any]:
        pairs = zip(row, wide, strict=True)
        return [value for cell, three in pairs for value in (ends(cell) if three else [cell])]

    def ends(cell: Any) -> list[Any]:
        return (
            [cell.value, cell.low, cell.high] if isinstance(cell, Estimate) else [cell, None, None]
        )

    header = spread(table.columns, lambda name: [name, f"{name} low", f"{name} high"])
    return csv_text([header, *(spread(row, ends) for row in table.rows)])


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """An apostrophe stands before text that a spreadsheet would run, or strip of its zeros."""
    risky = re.compile(r"\s*[=+\-@]|[\t\r]|0\d+$|\d{16,}$")
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{cell}" if isinstance(cell, str) and risky.match(cell) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()


def as_markdown(table: Table) -> str:
    def escaped(cell: Any) -> str:
        text = cell_text(cell).replace("\n", " ")
        return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", text) if isinstance(cell, str) else text

    rows: list[Sequence[Any]] = [table.columns, ["---"] * len(table.columns), *table.rows]
    lines = [f"| {' | '.join(map(escaped, row))} |" for row in rows]
    return "\n".join([*lines, "", escaped(table.caption)]).rstrip() + "\n"


def as_latex(table: Table) -> str:
    def line(row: Sequence[Any]) -> str:
        return " & ".join(cell_text(cell).translate(str.maketrans(_LATEX)) for cell in row) + r" \\"

    start = rf"\begin{{tabular}}{{l{'r' * (len(table.columns) - 1)}}}"
    body = [r"\toprule", line(table.columns), r"\midrule", *map(line, table.rows), r"\bottomrule"]
    return "\n".join([f"% {' '.join(table.caption.split())}", start, *body, r"\end{tabular}", ""])


FORMATS: Mapping[str, Callable[[Table], str]] = {
    "markdown": as_markdown,
    "csv": as_csv,
    "latex": as_latex,
}
