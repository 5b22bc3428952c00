"""Draws pieces in the terminal. Text from users and models is never read as markup."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from flowbench.report.cells import cell_text, printable
from flowbench.report.faults import left_out_on_fault
from flowbench.report.tables import counts, run_pieces
from flowbench.results.files import PAGE
from flowbench.results.numbers import numbers
from flowbench.results.pieces import Bars, Curves, Piece, Series, Table
from flowbench.results.run import Run

BLOCKS = "▁▂▃▄▅▆▇█"
LONGEST_UNWRAPPED_NAME = 27
COLUMN_GAP = 3


def show_run(run: Run) -> None:
    console, summary, manifest = _console(), run.summary, run.manifest
    model = f", {manifest.model}" if manifest.model else ""
    console.print(_text(f"{summary.label} on {manifest.task}{model}", "bold"))
    reused = f" {run.n_reused} reused from an earlier run." if run.n_reused else ""
    console.print(_text(counts(run) + reused), end="\n\n")
    show_pieces(piece for piece in run_pieces(run) if piece.headline)
    for note in summary.notes:
        console.print(_text(note, "yellow"), soft_wrap=True)
    console.print(_text(f"Report: {run.folder / PAGE}"), soft_wrap=True)


def show_pieces(pieces: Iterable[Piece]) -> None:
    console = _console()
    for piece in pieces:
        table = None
        with left_out_on_fault(f"the table {piece.title!r}"):
            table = _as_table(piece)
        if table:
            _show_table(console, table)


def _show_table(console: Console, table: Table) -> None:
    rows = [[cell_text(cell) for cell in row] for row in table.rows]
    numeric = table.numeric_columns
    names_are_short = all(len(row[0]) <= LONGEST_UNWRAPPED_NAME for row in rows)
    console.print(_text(table.title, "bold"))
    for part, columns in enumerate(_columns_that_fit(table, rows, console.width)):
        drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for index in columns:
            drawn.add_column(
                _text(table.columns[index]),
                justify="right" if numeric[index] else "left",
                overflow="fold",
                no_wrap=index == 0 and names_are_short,
            )
        for row in rows:
            drawn.add_row(*(_text(row[index]) for index in columns))
        if part:
            console.print()
        console.print(drawn)
    if table.caption:
        console.print(_text(table.caption, "dim"))
    console.print()


def _columns_that_fit(table: Table, rows: Sequence[list[str]], width: int) -> Iterator[list[int]]:
    """Text can wrap, but a wide table of numbers is shown in parts, each with the first column."""
    if not all(table.numeric_columns[1:]):
        yield list(range(len(table.columns)))
        return
    widths = [max(map(len, column)) for column in zip(table.columns, *rows, strict=True)]
    part = [0]
    for index in range(1, len(widths)):
        if len(part) > 1 and sum(widths[i] + COLUMN_GAP for i in part) + widths[index] > width:
            yield part
            part = [0]
        part.append(index)
    yield part


def _text(words: str, style: str = "") -> Text:
    return Text(printable(words), style=style)


def _console() -> Console:
    """A log file has no width of its own, so it gets a generous one."""
    console = Console(highlight=False)
    return console if console.is_terminal else Console(width=max(console.width, 140))


def _as_table(piece: Piece) -> Table | None:
    if isinstance(piece, Curves):
        columns = ["", f"{piece.x_label} {piece.x[0]:g} to {piece.x[-1]:g}", "min", "at", "max"]
        rows = [_sparkline_row(line, line.x or piece.x) for line in piece.series]
        caption = f"{piece.y_label}; each line on its own scale."
        return Table(title=piece.title, caption=caption, columns=columns, rows=rows)
    if isinstance(piece, Bars):
        sizes = [abs(bar.value) if math.isfinite(bar.value) else 0 for bar in piece.values]
        rows = [
            [label, f"{bar.value:g}", "█" * round(30 * size / (max(sizes) or 1))]
            for label, bar, size in zip(piece.labels, piece.values, sizes, strict=True)
        ]
        columns = [piece.x_label, piece.y_label, ""]
        return Table(title=piece.title, caption=piece.caption, columns=columns, rows=rows)
    return numbers(piece)


def _sparkline_row(line: Series, x: Sequence[float]) -> list[Any]:
    """An undefined point is a gap in the line."""
    defined = [y for y in line.y if math.isfinite(y)]
    if not defined:
        return [line.name, "", math.nan, "", math.nan]
    low, high = min(defined), max(defined)
    step = (high - low) / (len(BLOCKS) - 1) or 1
    blocks = "".join(BLOCKS[round((y - low) / step)] if math.isfinite(y) else " " for y in line.y)
    return [line.name, blocks, low, f"{x[line.y.index(low)]:g}", high]
