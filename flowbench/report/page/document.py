"""Puts the page together: its runs' overviews, its samples, and the scripts that show them."""

import html
import json
import shlex
from collections.abc import Sequence
from importlib.resources import files
from pathlib import PurePath
from string import Template
from typing import Any

from flowbench.host.probe import Overview
from flowbench.host.run_plugins import probe_of
from flowbench.report.comparison.names import run_names
from flowbench.report.export import CHANGED_BY_SPREADSHEETS
from flowbench.report.faults import left_out_on_fault
from flowbench.report.look import FOR_THE_PAGE
from flowbench.report.opening import TERMS, explanation_of, opening
from flowbench.report.page.packing import pack_piece
from flowbench.report.page.samples import pack_samples
from flowbench.report.page.store import Store, script_json
from flowbench.report.paths import without_folders
from flowbench.report.tables import counts, run_pieces, timing
from flowbench.results.pieces import Overlay, Piece
from flowbench.results.records import Manifest
from flowbench.results.run import Run

BUDGET = 40_000_000
"""Bytes for samples, pictures and views. The chart library adds 5 MB."""
SCRIPTS = "elements drawing charts words overlay saving cards sample browser page"
"""The files in assets/, in the order in which they run."""


def render_page(
    runs: Sequence[Run],
    budget: int = BUDGET,
    joint: Overview | None = None,
    wanted: Sequence[str] = (),
) -> str:
    """`joint` compares the runs, above their overviews. The `wanted` ids are held in full."""
    from plotly.offline import get_plotlyjs

    store, names, joint = Store(), run_names(runs), joint or Overview()
    samples, notes = pack_samples(runs, store, budget, wanted)
    title = " · ".join(
        ", ".join(dict.fromkeys(words))
        for words in ([run.summary.label for run in runs], [run.manifest.task for run in runs])
    )
    data = {
        "runs": [_overview(run, name) for run, name in zip(runs, names, strict=True)],
        "joint": {"opening": without_folders(joint.result), "pieces": _pack_pieces(joint.pieces)},
        "samples": samples,
        "notes": notes,
        "changedBySpreadsheets": CHANGED_BY_SPREADSHEETS.pattern,
        "look": FOR_THE_PAGE,
    }
    assets = files("flowbench.report") / "assets"
    return Template((assets / "page.html").read_text("utf-8")).substitute(
        title=html.escape(without_folders(title)),
        style=(assets / "page.css").read_text("utf-8"),
        data=script_json(data),
        store=store.html(),
        library=get_plotlyjs(),
        script="\n".join((assets / f"{name}.js").read_text("utf-8") for name in SCRIPTS.split()),
    )


def render_frame(run: Run) -> str:
    """For a notebook: a smaller page, in a frame that cannot reach the notebook."""
    page = html.escape(render_page([run], BUDGET // 8))
    looks = 'title="flowbench" style="width: 100%; height: 760px; border: 0"'
    return f'<iframe sandbox="allow-scripts allow-downloads" {looks} srcdoc="{page}"></iframe>'


def _overview(run: Run, name: str) -> dict[str, Any]:
    summary, manifest, notes = run.summary, run.manifest, list(run.summary.notes)
    if run.probed and probe_of(run) is None:
        notes.append(
            f"The probe {manifest.plugin} is not at hand, so samples lack its views. "
            "Install it, or name its file with --load."
        )
    explanation = explanation_of(run)
    settings = manifest.model_dump(mode="json", exclude={"command", "drawn_media"})
    return {
        "name": name,
        "model": _without_paths(manifest.model, manifest),
        "opening": without_folders(opening(run, explanation)),
        "terms": TERMS | dict(explanation.terms),
        "counts": counts(run),
        "notes": [without_folders(note) for note in notes],
        "command": shlex.join(_without_paths(shlex.split(manifest.command), manifest)),
        "settings": json.dumps(_without_paths(settings, manifest), indent=2, ensure_ascii=False),
        "pieces": _pack_pieces(run_pieces(run)),
        "timing": _pack_pieces([timing(summary)] if any(summary.seconds.values()) else []),
    }


def _pack_pieces(pieces: Sequence[Piece]) -> list[Any]:
    """An overlay is left out, as an overview has no picture to draw it over."""
    packed = []
    for piece in pieces:
        with left_out_on_fault(f"the piece {piece.title!r}"):
            if not isinstance(piece, Overlay):
                packed.append(pack_piece(piece))
    return packed


def _without_paths(value: Any, manifest: Manifest) -> Any:
    """A JSON value from the manifest, with the paths in all its texts cut down to their names."""
    if isinstance(value, dict):
        return {key: _without_paths(item, manifest) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_paths(item, manifest) for item in value]
    if not isinstance(value, str):
        return value
    known_paths = map(str, (manifest.model, manifest.data, *manifest.load))
    if value in known_paths and PurePath(value).is_absolute():
        return f"…/{PurePath(value).name}"
    return without_folders(value)
