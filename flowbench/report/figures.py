"""Charts for a paper, drawn with matplotlib."""

import io
import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from flowbench.report.cells import cell_text
from flowbench.results.pieces import Bars, Curves, Grid

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
"""Okabe and Ito's, which colour-blind readers can tell apart."""
DASHES = ("-", "--", "-.", ":")
STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "savefig.dpi": 200,
}
FEW_POINTS = 8
"""A line with no more points than this shows each of them."""
GRID_ROW_INCHES = 0.14
"""The height that keeps the labels of a grid's rows apart."""
MOST_NUMBERS = 20
"""So many numbered columns of a grid are labelled."""
Chart = Curves | Bars | Grid


def draw_charts(panels: Sequence[Chart]) -> dict[str, bytes]:
    """One figure, as "png" and as "pdf". Curves of one quantity share their scale."""
    columns = len(panels) if len(panels) <= 4 else 3 if len(panels) in (6, 9) else 5
    rows = math.ceil(len(panels) / columns)
    width = 7.0 if isinstance(panels[0], Grid) else 5.6 if len(panels) == 1 else 3.4
    most_rows = max((len(panel.rows) for panel in panels if isinstance(panel, Grid)), default=0)
    height = min(max(2.8, 0.6 + GRID_ROW_INCHES * most_rows), 14)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(width * columns, height * rows + 0.5), layout="constrained")
        legend: dict[str, Any] = {}
        scales: dict[str, Any] = {}
        for index, panel in enumerate(panels):
            axes = figure.add_subplot(rows, columns, index + 1)
            axes.set_title(panel.title)
            if isinstance(panel, Curves):
                if scales.setdefault(panel.y_label, axes) is not axes:
                    axes.sharey(scales[panel.y_label])
                _curves(axes, panel, legend)
            elif isinstance(panel, Bars):
                _bars(axes, panel)
            else:
                _grid(axes, panel)
        if legend:
            figure.legend(
                legend.values(), legend, loc="outside lower center", ncols=min(len(legend), 4)
            )
        return {form: saved_as(figure, form) for form in ("png", "pdf")}


def saved_as(figure: Figure, form: str, **options: Any) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=form, **options)
    return content.getvalue()


def _curves(axes: Any, piece: Curves, legend: dict[str, Any]) -> None:
    for series in piece.series:
        # The panels share one legend, so a name has one look in all of them.
        index = list(legend).index(series.name) if series.name in legend else len(legend)
        colour, dash = COLOURS[index % len(COLOURS)], DASHES[index % len(DASHES)]
        x = series.x or piece.x
        look = {"color": colour, "linewidth": 1.6, "marker": "." if len(x) <= FEW_POINTS else ""}
        [legend[series.name]] = axes.plot(x, series.y, linestyle=dash, **look)
        if series.low and series.high:
            axes.fill_between(x, series.low, series.high, color=colour, alpha=0.15, linewidth=0)
    for mark in piece.marks:
        legend[piece.marks_label] = axes.axvline(mark, color="grey", linestyle=":", linewidth=1)
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=max(piece.x) > 2, steps=[1, 2, 5, 10]))
    axes.grid(axis="y", linewidth=0.4, alpha=0.5)
    axes.set(xlabel=piece.x_label, ylabel=piece.y_label)


def _bars(axes: Any, piece: Bars) -> None:
    places = range(len(piece.labels))
    axes.bar(places, [bar.value for bar in piece.values], color=COLOURS[0])
    are_long = sum(map(len, piece.labels)) > 36
    axes.set_xticks(places, piece.labels, **{"rotation": 30, "ha": "right"} if are_long else {})
    for index, bar in enumerate(piece.values):
        if bar.low is not None:
            axes.vlines(index, bar.low, bar.high, color="black")
    axes.set(xlabel=piece.x_label, ylabel=piece.y_label)


def _grid(axes: Any, piece: Grid) -> None:
    values = np.array(piece.values, dtype=float)
    look: Any = {"cmap": "Blues"}
    if piece.centre is not None:
        reach = np.nanmax(np.abs(values - piece.centre)) or 1
        look = {"cmap": "RdBu", "norm": CenteredNorm(piece.centre, reach)}
    image = axes.imshow(values, aspect="auto", **look)
    for (row, column), value in np.ndenumerate(values) if len(piece.columns) <= 12 else ():
        dark = sum(image.to_rgba(value)[:3]) < 1.5
        text = piece.text[row][column] if piece.text else cell_text(piece.values[row][column])
        axes.text(column, row, text, ha="center", va="center", color="white" if dark else "black")
    are_numbers = all(name.isdigit() for name in piece.columns)
    step = math.ceil(len(piece.columns) / MOST_NUMBERS) if are_numbers else 1
    labels = [name.replace(" ", "\n") for name in piece.columns]
    axes.set_xticks(range(0, len(labels), step), labels[::step])
    axes.set_yticks(range(len(piece.rows)), piece.rows)
    axes.set(xlabel=piece.column_label, ylabel=piece.row_label)
    axes.figure.colorbar(image, label=piece.unit)
