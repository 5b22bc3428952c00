"""Draws pieces in the terminal. Text from users and models is never read as markup."""

import re
from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from flowbench.report.export import numbers
from flowbench.report.tables import cell_text, counts, result_tables
from flowbench.results.pieces import Bars, Curves, Piece, Table
from flowbench.results.run import Run

BLOCKS = "▁▂▃▄▅▆▇█"


def printable(text: str) -> str:
    """With control characters spelt out, so that a reply cannot drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)


def show_run(run: Run) -> None:
    console, summary, manifest = _console(), run.summary, run.manifest
    model = f", {manifest.model}" if manifest.model else ""
    console.print(Text(printable(f"{summary.label} on {manifest.task}{model}"), style="bold"))
    console.print(Text(counts(run)), end="\n\n")
    show_pieces(piece for piece in [*result_tables(run), *summary.pieces] if piece.headline)
    for note in summary.notes:
        console.print(Text(printable(note), style="yellow"), soft_wrap=True)
    console.print(Text(printable(f"Report: {run.folder / 'report.html'}")), soft_wrap=True)


def show_pieces(pieces: Iterable[Piece]) -> None:
    console = _console()
    for table in filter(None, map(_as_table, pieces)):
        console.print(Text(printable(table.title), style="bold"))
        drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for index, name in enumerate(table.columns):
            numeric = not any(isinstance(row[index], str) for row in table.rows)
            justify: Any = "right" if numeric else "left"
            first_words = max((len(cell_text(row[0])) for row in table.rows), default=0)
            drawn.add_column(
                Text(printable(name)),
                justify=justify,
                overflow="fold",
                no_wrap=not index and first_words < 28,
            )
        for row in table.rows:
            drawn.add_row(*(Text(printable(cell_text(cell))) for cell in row))
        console.print(drawn)
        if table.caption:
            console.print(Text(printable(table.caption), style="dim"))
        console.print()


def _console() -> Console:
    """A log file is as wide as it needs to be."""
    console = Console(highlight=False)
    return console if console.is_terminal else Console(width=max(console.width, 140))


def _as_table(piece: Piece) -> Table | None:
    rows: list[list[Any]]
    if isinstance(piece, Curves):
        columns = ["", f"{piece.x_label} {piece.x[0]:g} to {piece.x[-1]:g}", "min", "at", "max"]
        rows = [
            [s.name, _sparkline(s.y), min(s.y), f"{piece.x[s.y.index(min(s.y))]:g}", max(s.y)]
            for s in piece.series
        ]
        caption = f"{piece.y_label}; each line on its own scale."
        return Table(title=piece.title, caption=caption, columns=columns, rows=rows)
    if isinstance(piece, Bars):
        top = max(abs(value.value) for value in piece.values) or 1
        columns = [piece.x_label, piece.y_label, ""]
        rows = [
            [label, f"{bar.value:g}", "█" * round(30 * abs(bar.value) / top)]
            for label, bar in zip(piece.labels, piece.values, strict=True)
        ]
    else:
        return numbers(piece)
    return Table(title=piece.title, caption=piece.caption, columns=columns, rows=rows)


def _sparkline(values: list[float]) -> str:
    low, span = min(values), (max(values) - min(values)) or 1
    return "".join(BLOCKS[round((value - low) / span * (len(BLOCKS) - 1))] for value in values)
