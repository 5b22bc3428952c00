"""Charts for a paper, drawn with matplotlib."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from flowbench.report.cells import cell_text
from flowbench.report.look import COLUMN, DIVERGING, TWO_COLUMNS, with_arrows
from flowbench.results.pieces import Bars, Curves, Grid

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
"""Okabe and Ito's, which colour-blind readers can tell apart."""
DASHES = ("-", "--", "-.", ":")
STYLE: Any = {
    "font.size": 7,
    "axes.titlesize": 7,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "savefig.dpi": 300,
}
CHARACTERS_AN_INCH = 17
FEW_POINTS = 8
"""A line with no more points than this shows each of them."""
GRID_ROW_INCHES = 0.11
"""The height that keeps the labels of a grid's rows apart."""
MOST_NUMBERS = 10
"""So many numbered columns of a grid are labelled."""
_SLANTED: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
Chart = Curves | Bars | Grid


def draw_charts(
    panels: Sequence[Chart], forms: Sequence[str] = ("png", "pdf"), *, titled: bool = False
) -> dict[str, bytes]:
    """One figure in each file format. Panels of one quantity share their scale.

    One chart is a column wide, and has no title unless `titled`. Several span both columns.
    """
    most_columns = 2 if isinstance(panels[0], Grid) else 4
    rows = math.ceil(len(panels) / most_columns)
    columns = math.ceil(len(panels) / rows)
    width = COLUMN if len(panels) == 1 else TWO_COLUMNS
    most_rows = max((len(panel.rows) for panel in panels if isinstance(panel, Grid)), default=0)
    height = min(max(1.9, 0.6 + GRID_ROW_INCHES * most_rows), 9)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(width, height * rows + 0.3), layout="constrained")
        legend: dict[str, Any] = {}
        scales: dict[str, Any] = {}
        for index, panel in enumerate(panels):
            axes = figure.add_subplot(rows, columns, index + 1)
            if titled or len(panels) > 1:
                axes.set_title(_label(panel.title, width / columns - 0.3))
            if isinstance(panel, Grid):
                _grid(axes, panel, _shared_limits(panel, panels), height)
                continue
            if isinstance(panel, Curves):
                _curves(axes, panel, legend)
            else:
                _bars(axes, panel)
            axes.set_xlabel(_label(panel.x_label, width / columns - 0.3))
            first = scales.setdefault(panel.y_label, axes)
            if first is not axes:
                axes.sharey(first)
                axes.autoscale(axis="y")
            if first is axes or index % columns == 0 or len(scales) > 1:
                axes.set_ylabel(_label(panel.y_label, height - 0.3))
        if legend:
            names = [with_arrows(name) for name in legend]
            fitting = int(width * CHARACTERS_AN_INCH / (max(map(len, names)) + 7))
            figure.legend(legend.values(), names, loc="outside lower center", ncols=max(fitting, 1))
        return {form: saved_as(figure, form) for form in forms}


def saved_as(figure: Figure, form: str, **options: Any) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=form, **options)
    figure.set_layout_engine("none")  # another format keeps this layout
    return content.getvalue()


def _label(text: str, inches: float) -> str:
    """Wrapped so that it fits."""
    return textwrap.fill(with_arrows(text), int(inches * CHARACTERS_AN_INCH))


def _shared_limits(grid: Grid, panels: Sequence[Chart]) -> tuple[float, float]:
    alike = (
        p for p in panels if isinstance(p, Grid) and (p.unit, p.centre) == (grid.unit, grid.centre)
    )
    lows, highs = zip(*(panel.colour_limits for panel in alike), strict=True)
    return min(lows), max(highs)


def _curves(axes: Any, piece: Curves, legend: dict[str, Any]) -> None:
    for series in piece.series:
        # The panels share one legend, so a name has one look in all of them.
        index = list(legend).index(series.name) if series.name in legend else len(legend)
        colour, dash = COLOURS[index % len(COLOURS)], DASHES[index % len(DASHES)]
        x = series.x or piece.x
        look = {"color": colour, "linewidth": 1.1, "marker": "." if len(x) <= FEW_POINTS else ""}
        [legend[series.name]] = axes.plot(x, series.y, linestyle=dash, **look)
        if series.low and series.high:
            axes.fill_between(x, series.low, series.high, color=colour, alpha=0.15, linewidth=0)
    for mark in piece.marks:
        legend[piece.marks_label] = axes.axvline(mark, color="grey", linestyle=":", linewidth=1)
    if piece.is_cut_off:
        axes.dataLim.y1 = piece.y_most
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=max(piece.x) > 2, steps=[1, 2, 5, 10]))
    axes.grid(axis="y", linewidth=0.4, alpha=0.5)


def _bars(axes: Any, piece: Bars) -> None:
    places = range(len(piece.labels))
    axes.bar(places, [bar.value for bar in piece.values], color=COLOURS[0])
    are_long = sum(map(len, piece.labels)) > 36
    axes.set_xticks(places, map(with_arrows, piece.labels), **_SLANTED if are_long else {})
    for index, bar in enumerate(piece.values):
        if bar.low is not None:
            axes.vlines(index, bar.low, bar.high, color="black")


def _grid(axes: Any, piece: Grid, limits: tuple[float, float], height: float) -> None:
    values = np.array(piece.values, dtype=float)
    colours = "Blues" if piece.centre is None else LinearSegmentedColormap.from_list("", DIVERGING)
    image = axes.imshow(values, aspect="auto", cmap=colours, clim=limits)
    has_numbers = len(piece.columns) <= 8
    for (row, column), value in np.ndenumerate(values) if has_numbers else ():
        colour = "white" if sum(image.to_rgba(value)[:3]) < 1.5 else "black"
        text = piece.text[row][column] if piece.text else cell_text(piece.values[row][column])
        axes.text(column, row, text, ha="center", va="center", color=colour, size=6)
    are_numbers = all(name.isdigit() for name in piece.columns)
    step = math.ceil(len(piece.columns) / MOST_NUMBERS) if are_numbers else 1
    labels = [with_arrows(name) for name in piece.columns[::step]]
    axes.set_xticks(range(0, len(piece.columns), step), labels, **{} if are_numbers else _SLANTED)
    axes.set_yticks(range(len(piece.rows)), map(with_arrows, piece.rows))
    unit = f"cells: {piece.unit}" if has_numbers and piece.unit else ""
    axes.set(xlabel="; ".join(filter(None, [piece.column_label, unit])), ylabel=piece.row_label)
    if not has_numbers:
        axes.figure.colorbar(image, label=_label(piece.unit, height - 0.3))
