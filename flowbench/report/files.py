"""The files of a report: report.html, the figures, and the numbers behind them."""

import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from flowbench.errors import UsageError
from flowbench.host.probe import Overview
from flowbench.host.run_plugins import probe_of
from flowbench.report.comparison.joint import joint_overview
from flowbench.report.destination import check_destination, save_files
from flowbench.report.export import as_csv, csv_text
from flowbench.report.faults import left_out_on_fault
from flowbench.report.page import render_page
from flowbench.report.tables import run_pieces
from flowbench.report.views import sample_pieces
from flowbench.results.files import PAGE, SPREADSHEET
from flowbench.results.numbers import numbers
from flowbench.results.pieces import Bars, Curves, Grid, Overlay, Piece, Table
from flowbench.results.run import Run

Files = dict[str, bytes]
"""Contents by their paths in the report's folder."""


def write_report(
    runs: Sequence[Run], out: Path, samples: Sequence[str] = (), metrics: Sequence[str] = ()
) -> Path:
    """Write the report of one run, or of several side by side, and give the page's path.

    `samples` are the ids that the page holds in full, and whose overlays are drawn as PNG. By
    default those of the first probed sample are drawn.
    `metrics` are those that several runs are compared in; by default all.
    """
    check_destination(runs, out)
    joint = joint_overview(runs, metrics) if len(runs) > 1 else Overview()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        if len(runs) == 1:
            [run] = runs
            files = _figure_files(run_pieces(run)) | _overlay_files(run, samples)
            files[SPREADSHEET] = _csv_bytes(csv_text(run.rows()))
        else:
            files = _figure_files(joint.pieces)
    files[PAGE] = render_page(runs, joint=joint, wanted=samples).encode()
    save_files(files, runs, out)
    return out / PAGE


def _figure_files(pieces: Sequence[Piece]) -> Files:
    by_figure: dict[str, list[Piece]] = defaultdict(list)
    for piece in pieces:
        by_figure[_stem(piece.figure or piece.title)].append(piece)
    files = {}
    for stem, panels in by_figure.items():
        with left_out_on_fault(f"the figure {stem}"):
            if table := _numbers_of_panels(panels):
                files[f"{stem}.csv"] = _csv_bytes(as_csv(table))
            if charts := [piece for piece in panels if isinstance(piece, Curves | Bars | Grid)]:
                from flowbench.report.figures import draw_charts

                files |= {f"{stem}.{form}": drawn for form, drawn in draw_charts(charts).items()}
    return files


def _numbers_of_panels(panels: Sequence[Piece]) -> Table | None:
    tables = [table for table in map(numbers, panels) if table and table.columns]
    if len(tables) < 2:
        return next(iter(tables), None)
    # Panels may measure different things, and then no one of them can name the column.
    columns = [
        names[0] if len(set(names)) == 1 else "value"
        for names in zip(*(table.columns for table in tables), strict=True)
    ]
    rows = [[table.title, *row] for table in tables for row in table.rows]
    return Table(title="", columns=["panel", *columns], rows=rows)


def _overlay_files(run: Run, ids: Sequence[str]) -> Files:
    probed, probe, files = {record.id: record for record in run.probed}, probe_of(run), {}
    for sample_id in ids or list(probed)[:1]:
        if sample_id not in probed:
            raise UsageError(f"{run.folder} has no probed sample {sample_id!r}.")
        record = probed[sample_id]
        for piece in sample_pieces(run, probe, record):
            if isinstance(piece, Overlay) and record.media and piece.shadings:
                from flowbench.report.overlays import draw_overlay

                name = f"{_stem(f'{piece.title} {sample_id}')}.png"
                with left_out_on_fault(f"the figure {name}"):
                    files[name] = draw_overlay(piece, record, run)
    return files


def _csv_bytes(text: str) -> bytes:
    """The byte-order mark tells Excel that it is UTF-8."""
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def _stem(title: str) -> str:
    slug = re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")[:80]
    return f"figures/{slug or 'figure'}"
