"""Writes report.html, the figures, and the numbers behind them."""

import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from flowbench.errors import FlowbenchError, UsageError
from flowbench.host.summary import probe_of
from flowbench.report.export import as_csv, csv_text, numbers
from flowbench.report.page import render_page
from flowbench.report.tables import result_tables
from flowbench.report.views import joint_pieces, sample_pieces
from flowbench.results.pieces import Bars, Curves, Grid, Overlay, Piece, Table
from flowbench.results.run import Run


def write_report(runs: Sequence[Run], out: Path, samples: Sequence[str] = ()) -> Path:
    """`samples` are the ids whose overlays are drawn as PNG; by default the first probed one."""
    if (out / "run.json").exists() and [run.folder.resolve() for run in runs] != [out.resolve()]:
        raise UsageError(f"{out} is a run folder, with a report of its own. Choose another --out.")
    figures, page = out / "figures", out / "report.html"
    try:
        figures.mkdir(parents=True, exist_ok=True)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            if len(runs) == 1:
                [run] = runs
                _write_pieces([*result_tables(run), *run.summary.pieces], figures)
                _write_overlays(run, figures, samples)
                _write_csv(out / "samples.csv", csv_text(run.rows()))
            else:
                _write_pieces(joint_pieces(runs), figures)
        partial = page.with_suffix(".partial")
        partial.write_text(render_page(runs), encoding="utf-8")
        partial.replace(page)
    except OSError as error:
        raise FlowbenchError(f"Cannot write the report in {out}: {error.strerror}.") from None
    return page


def _write_pieces(pieces: Sequence[Piece], folder: Path) -> None:
    by_figure: dict[str, list[Piece]] = defaultdict(list)
    for piece in pieces:
        by_figure[_slug(getattr(piece, "figure", "") or piece.title)].append(piece)
    for name, panels in by_figure.items():
        tables = [table for table in map(numbers, panels) if table]
        if len(tables) > 1:
            rows = [[table.title, *row] for table in tables for row in table.rows]
            tables = [Table(title=name, columns=["panel", *tables[0].columns], rows=rows)]
        for table in tables:
            _write_csv(folder / f"{name}.csv", as_csv(table))
        if charts := [piece for piece in panels if isinstance(piece, Curves | Bars | Grid)]:
            from flowbench.report.figures import draw_charts

            draw_charts(charts, folder / name)


def _write_overlays(run: Run, folder: Path, ids: Sequence[str]) -> None:
    if not ids and not (run.folder / "media").is_dir():  # passed on without its pictures
        return
    probed, probe = {record.id: record for record in run.probed}, probe_of(run)
    for key in ids or list(probed)[:1]:
        if key not in probed:
            raise UsageError(f"{run.folder} has no probed sample {key!r}.")
        for piece in sample_pieces(run, probe, probed[key]):
            if isinstance(piece, Overlay) and probed[key].media and piece.shadings:
                from flowbench.report.figures import draw_overlay

                draw_overlay(
                    piece, probed[key], run, folder / f"{_slug(f'{piece.title} {key}')}.png"
                )


def _write_csv(file: Path, text: str) -> None:
    """The byte-order mark tells Excel that it is UTF-8."""
    file.write_text(text, encoding="utf-8-sig" if not text.isascii() else "utf-8", newline="")


def _slug(title: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")[:80] or "figure"
