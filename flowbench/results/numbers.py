"""The numbers behind a chart, for CSV files, DataFrames and the terminal."""

from typing import Any

from flowbench.results.pieces import Bars, Curves, Grid, Piece, Table


def numbers(piece: Piece) -> Table | None:
    """What a piece shows, as a table. Overlays and coloured text have none."""
    rows: list[list[Any]]
    if isinstance(piece, Curves):
        columns = ["series", piece.x_label, piece.y_label, "low", "high"]
        rows = [
            [line.name, x, line.y[i], line.low and line.low[i], line.high and line.high[i]]
            for line in piece.series
            for i, x in enumerate(line.x or piece.x)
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
