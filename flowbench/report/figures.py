"""Figures for a paper, drawn with matplotlib."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from flowbench.report.tables import cell_text
from flowbench.results.pieces import Bars, Curves, Grid, Overlay
from flowbench.results.records import Record
from flowbench.results.run import Run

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
Chart = Curves | Bars | Grid


def draw_charts(panels: Sequence[Chart], stem: Path) -> None:
    """One figure, as PNG and PDF."""
    columns = len(panels) if len(panels) <= 4 else 3 if len(panels) in (6, 9) else 5
    rows = math.ceil(len(panels) / columns)
    width = 7.0 if isinstance(panels[0], Grid) else 5.6 if len(panels) == 1 else 3.4
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(width * columns, 2.8 * rows + 0.5), layout="constrained")
        legend: dict[str, Any] = {}
        for index, panel in enumerate(panels):
            axes = figure.add_subplot(rows, columns, index + 1)
            axes.set_title(panel.title)
            if isinstance(panel, Curves):
                _curves(axes, panel, legend)
            elif isinstance(panel, Bars):
                _bars(axes, panel)
            else:
                _grid(axes, panel)
        if legend:
            figure.legend(
                legend.values(), legend, loc="outside lower center", ncols=min(len(legend), 4)
            )
        for suffix in ("png", "pdf"):
            figure.savefig(f"{stem}.{suffix}")


def draw_overlay(overlay: Overlay, record: Record, run: Run, file: Path) -> None:
    """A row for each shading, a column for each frame; of a frame's grids, the finest."""
    frames = [
        (m, f, media) for m, media in enumerate(record.media) for f in range(len(media.files))
    ]
    frames = frames[:: math.ceil(len(frames) / 8)]
    width, height = record.media[0].size
    patches, rows = np.array(overlay.patches), len(overlay.shadings)
    shape = (math.ceil(rows / 5), min(rows, 5)) if len(frames) == 1 else (rows, len(frames))
    with matplotlib.rc_context(STYLE):
        size = 2.4 * shape[1], (2.4 * min(max(height / width, 0.3), 2) + 0.3) * shape[0]
        figure = Figure(figsize=size, layout="constrained")
        for row, shading in enumerate(overlay.shadings):
            for column, (index, frame, media) in enumerate(frames):
                axes = figure.add_subplot(*shape, row * len(frames) + column + 1)
                with Image.open(run.file(media.files[frame])) as picture:
                    axes.imshow(picture, extent=(0, media.size[0], media.size[1], 0))
                axes.set_title("" if column else shading.name, loc="left")
                axes.set_axis_off()
                here = (
                    (patches[:, 0] == index) & (patches[:, 1] <= frame) & (frame <= patches[:, 2])
                )
                if here.any():
                    here &= patches[:, 3] == np.bincount(patches[here, 3].astype(int)).argmax()
                if shading.values is None:
                    here &= np.isin(np.arange(len(patches)), shading.chosen or [])
                    look: Any = {"facecolor": "black" if shading.hide else COLOURS[4]}
                else:
                    look = {"array": np.array(shading.values)[here], "cmap": "viridis"}
                corners = patches[here][:, [4, 5, 6, 5, 6, 7, 4, 7]].reshape(-1, 4, 2)
                alpha = 0.85 if shading.hide else 0.55
                axes.add_collection(
                    PolyCollection(list(corners), alpha=alpha, linewidth=0, **look), autolim=False
                )
                for region in record.regions:
                    if (region.media, region.frame) == (index, frame):
                        x1, y1, x2, y2 = region.box
                        axes.plot(
                            [x1, x2, x2, x1, x1],
                            [y1, y1, y2, y2, y1],
                            color="white",
                            linewidth=1,
                            scalex=False,
                            scaley=False,
                        )
        figure.savefig(file, dpi=130)


def _curves(axes: Any, piece: Curves, legend: dict[str, Any]) -> None:
    for index, series in enumerate(piece.series):
        colour, dash = COLOURS[index % len(COLOURS)], DASHES[index % len(DASHES)]
        [legend[series.name]] = axes.plot(piece.x, series.y, dash, color=colour, linewidth=1.6)
        if series.low and series.high:
            axes.fill_between(
                piece.x, series.low, series.high, color=colour, alpha=0.15, linewidth=0
            )
    for mark in piece.marks:
        legend[piece.marks_label] = axes.axvline(mark, color="grey", linestyle=":", linewidth=1)
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=max(piece.x) > 2, steps=[1, 2, 5, 10]))
    axes.grid(axis="y", linewidth=0.4, alpha=0.5)
    axes.set(xlabel=piece.x_label, ylabel=piece.y_label)


def _bars(axes: Any, piece: Bars) -> None:
    axes.bar(piece.labels, [bar.value for bar in piece.values], color=COLOURS[0])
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
    axes.set_xticks(range(len(piece.columns)), [name.replace(" ", "\n") for name in piece.columns])
    axes.set_yticks(range(len(piece.rows)), piece.rows)
    axes.set(xlabel=piece.column_label, ylabel=piece.row_label)
    axes.figure.colorbar(image, label=piece.unit)
