"""Puts the page together: its runs' overviews, its samples, and the scripts that show them."""

import html
import json
import shlex
from collections.abc import Sequence
from importlib.resources import files
from pathlib import PurePath
from string import Template
from typing import Any

from flowbench.host.run_plugins import probe_of
from flowbench.report.comparison.names import run_names
from flowbench.report.faults import left_out_on_fault
from flowbench.report.page.samples import pack_samples
from flowbench.report.page.store import Store, pack_piece, script_json
from flowbench.report.paths import without_folders
from flowbench.report.tables import counts, run_pieces, timing
from flowbench.results.pieces import Piece
from flowbench.results.records import Manifest
from flowbench.results.run import Run

BUDGET = 40_000_000
"""Bytes for samples, pictures and views. The chart library adds 5 MB."""
SCRIPTS = ("elements.js", "charts.js", "overlay.js", "browser.js", "page.js")


def render_page(runs: Sequence[Run], budget: int = BUDGET, joint: Sequence[Piece] = ()) -> str:
    """`joint` are the pieces that compare the runs, which stand above their overviews."""
    from plotly.offline import get_plotlyjs

    store, names = Store(), run_names(runs)
    samples, notes = pack_samples(runs, store, budget)
    title = " · ".join(
        ", ".join(dict.fromkeys(words))
        for words in ([run.summary.label for run in runs], [run.manifest.task for run in runs])
    )
    data = {
        "runs": [_overview(run, name, store) for run, name in zip(runs, names, strict=True)],
        "joint": _pack_pieces(joint, store),
        "samples": samples,
        "notes": notes,
    }
    assets = files("flowbench.report") / "assets"
    return Template((assets / "page.html").read_text("utf-8")).substitute(
        title=html.escape(without_folders(title)),
        style=(assets / "page.css").read_text("utf-8"),
        data=script_json(data),
        store=store.html(),
        library=get_plotlyjs(),
        script="\n".join((assets / name).read_text("utf-8") for name in SCRIPTS),
    )


def render_frame(run: Run) -> str:
    """For a notebook: a smaller page, in a frame that cannot reach the notebook."""
    page = html.escape(render_page([run], BUDGET // 8))
    looks = 'title="flowbench" style="width: 100%; height: 760px; border: 0"'
    return f'<iframe sandbox="allow-scripts" {looks} srcdoc="{page}"></iframe>'


def _overview(run: Run, name: str, store: Store) -> dict[str, Any]:
    summary, manifest, notes = run.summary, run.manifest, list(run.summary.notes)
    pieces = [*run_pieces(run), *([timing(summary)] if any(summary.seconds.values()) else [])]
    if run.probed and probe_of(run) is None:
        notes.append(
            f"The probe {manifest.plugin} is not at hand, so samples lack its views. "
            "Install it, or name its file with --load."
        )
    settings = manifest.model_dump(mode="json", exclude={"command", "drawn_media"})
    return {
        "name": name,
        "model": _without_paths(manifest.model, manifest),
        "baseline": without_folders(summary.under or "baseline"),
        "counts": counts(run),
        "notes": [without_folders(note) for note in notes],
        "command": shlex.join(_without_paths(shlex.split(manifest.command), manifest)),
        "settings": json.dumps(_without_paths(settings, manifest), indent=2, ensure_ascii=False),
        "pieces": _pack_pieces(pieces, store),
    }


def _pack_pieces(pieces: Sequence[Piece], store: Store) -> list[Any]:
    packed = []
    for piece in pieces:
        with left_out_on_fault(f"the piece {piece.title!r}"):
            packed.append(pack_piece(piece, store))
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
