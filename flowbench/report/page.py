"""One HTML file that holds a run, its pictures and the code that draws them."""

import base64
import html
import io
import json
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from string import Template
from typing import Any

from PIL import Image
from pydantic import TypeAdapter

from flowbench.errors import FlowbenchError
from flowbench.host.summary import probe_of
from flowbench.report.compare import run_names
from flowbench.report.tables import CONDITIONS, cell_text, counts, result_tables, timing
from flowbench.report.views import joint_pieces, sample_pieces
from flowbench.results.pieces import Piece, Table
from flowbench.results.records import Record
from flowbench.results.run import Run

BUDGET = 40_000_000
"""Bytes for samples, pictures and views. The chart library adds 5 MB."""
MOST_SAMPLES = 10_000
SMALL_PICTURE = 288
_PIECE: TypeAdapter[Piece] = TypeAdapter(Piece)
Entry = list[tuple[int, Record]]
"""One sample: its record in each run that has it, with the run's index."""


class _Store:
    """Bulky values, each held once and parsed only when the page shows it."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self.size = 0

    def add(self, value: Any) -> int:
        text = _json(value)
        if text not in self.numbers:
            self.numbers[text] = len(self.numbers)
            self.size += len(text) + 60
        return self.numbers[text]

    def undo_to(self, count: int) -> None:
        while len(self.numbers) > count:
            self.size -= len(self.numbers.popitem()[0]) + 60

    def html(self) -> str:
        tag = '<script type="application/json" id="store-{}">{}</script>'
        return "\n".join(tag.format(number, text) for text, number in self.numbers.items())


def render_page(runs: Sequence[Run], budget: int = BUDGET) -> str:
    from plotly.offline import get_plotlyjs

    store, names = _Store(), run_names(runs)
    samples, notes = _samples(runs, store, budget)
    title = " · ".join(
        ", ".join(dict.fromkeys(words))
        for words in ([run.summary.label for run in runs], [run.manifest.task for run in runs])
    )
    data = {
        "runs": [_overview(run, name, store) for run, name in zip(runs, names, strict=True)],
        "joint": [_piece(piece, store) for piece in joint_pieces(runs)],
        "samples": samples,
        "notes": notes,
    }
    assets = files("flowbench.report") / "assets"
    scripts = ("elements.js", "charts.js", "overlay.js", "browser.js", "page.js")
    return Template((assets / "page.html").read_text("utf-8")).substitute(
        title=html.escape(title),
        style=(assets / "page.css").read_text("utf-8"),
        data=_json(data),
        store=store.html(),
        library=get_plotlyjs(),
        script="\n".join((assets / name).read_text("utf-8") for name in scripts),
    )


def render_frame(run: Run) -> str:
    """For a notebook: a smaller page, in a frame that cannot reach the notebook."""
    page = html.escape(render_page([run], BUDGET // 8))
    looks = 'title="flowbench" style="width: 100%; height: 760px; border: 0"'
    return f'<iframe sandbox="allow-scripts" {looks} srcdoc="{page}"></iframe>'


def _overview(run: Run, name: str, store: _Store) -> dict[str, Any]:
    summary, notes = run.summary, list(run.summary.notes)
    tables = result_tables(run)
    long = [table for table in tables if table.title == CONDITIONS]  # it would hide the figures
    pieces = [*(table for table in tables if table not in long), *summary.pieces, *long]
    pieces += [timing(summary)] if summary.seconds else []
    if run.probed and probe_of(run) is None:
        notes.append(
            f"The probe {run.manifest.plugin} is not at hand, so samples lack its views. "
            "Install it, or name its file with --load."
        )
    return {
        "name": name,
        "model": run.manifest.model,
        "counts": counts(run),
        "notes": notes,
        "command": run.manifest.command,
        "settings": run.manifest.model_dump_json(indent=2, exclude={"command"}),
        "pieces": [_piece(piece, store) for piece in pieces],
    }


def _samples(runs: Sequence[Run], store: _Store, budget: int) -> tuple[list[Any], list[str]]:
    """In the runs' order. Room goes first to the samples whose answer changed, or that failed."""
    entries: dict[tuple[str, str], Entry] = {}
    for index, run in enumerate(runs):
        for record in run.samples:
            entries.setdefault((run.manifest.task, record.id), []).append((index, record))
    listed: dict[tuple[str, str], dict[str, Any]] = {}
    for key in sorted(entries, key=lambda key: _rank(entries[key]))[:MOST_SAMPLES]:
        listed[key] = _listing(entries[key])
        store.size += len(_json(listed[key]))
        if store.size > budget / 2:
            break

    pictures = _Pictures(runs, store, [entries[key] for key in listed], budget)
    probes, shown = [probe_of(run) for run in runs], 0
    for key, sample in listed.items():
        before = len(store.numbers)
        media = pictures.add(entries[key])
        views = [
            store.add([_piece(piece, store) for piece in sample_pieces(runs[i], probes[i], record)])
            for i, record in entries[key]
        ]
        if store.size > budget:
            store.undo_to(before)
            break
        sample |= {"media": media, "views": views}
        shown += 1

    notes = []
    if len(listed) < len(entries):
        notes.append(f"This page lists {len(listed):,} of {len(entries):,} samples.")
    if shown < len(listed):
        notes.append(f"To stay small, the page has pictures and views for {shown:,} samples only.")
    if notes:
        notes.append("Those whose answer changed came first. The run folder has all.")
    return [listed[key] for key in entries if key in listed], notes


class _Pictures:
    """Made smaller if, as they are, they would take more than half of the budget."""

    def __init__(
        self, runs: Sequence[Run], store: _Store, entries: list[Entry], budget: int
    ) -> None:
        self._runs, self._store = runs, store
        self._stored: dict[str, int | None] = {}
        owners = {
            name: i for entry in entries for i, r in entry for m in r.media for name in m.files
        }
        size = 0
        for name, index in owners.items():
            with suppress(FlowbenchError):
                size += runs[index].file(name).stat().st_size
        self._shrink = size * 4 / 3 > budget / 2

    def add(self, entry: Entry) -> list[dict[str, Any]]:
        index, record = max(entry, key=lambda pair: len(pair[1].media))
        return [
            {
                "name": m.name,
                "size": m.size,
                "frames": [self._frame(index, name) for name in m.files],
            }
            for m in record.media
        ]

    def _frame(self, run: int, name: str) -> int | None:
        if name not in self._stored:
            self._stored[name] = None
            with suppress(FlowbenchError, OSError):  # a folder may be passed on without its media
                content = self._runs[run].file(name).read_bytes()
                if self._shrink:
                    picture, small = Image.open(io.BytesIO(content)), io.BytesIO()
                    picture.thumbnail((SMALL_PICTURE, SMALL_PICTURE), reducing_gap=1)
                    picture.save(small, "JPEG", quality=60)
                    content = small.getvalue()
                address = f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"
                self._stored[name] = self._store.add(address)
        return self._stored[name]


def _rank(entry: Entry) -> int:
    records = [record for _, record in entry]
    if any(record.change for record in records) or len({r.correct for r in records}) > 1:
        return 0
    reworded = any(r.baseline and r.baseline.prediction != r.prediction for r in records)
    return 1 if reworded or any(record.error for record in records) else 2


def _listing(entry: Entry) -> dict[str, Any]:
    shared = {"id", "prompt", "references", "choices", "category", "regions"}
    own = {
        "prediction",
        "score",
        "correct",
        "unreadable",
        "error",
        "skipped",
        "kept",
        "baseline",
        "conditions",
    }
    answers = [
        record.model_dump(mode="json", include=own, exclude_defaults=True)
        | {"run": index, "change": record.change}
        for index, record in entry
    ]
    return entry[0][1].model_dump(mode="json", include=shared) | {"answers": answers}


def _piece(piece: Piece, store: _Store) -> Any:
    """With four significant digits, which is more than a chart shows."""
    if isinstance(piece, Table):
        rows = [[cell_text(cell) for cell in row] for row in piece.rows]
        words = [
            any(isinstance(row[i], str) for row in piece.rows) for i in range(len(piece.columns))
        ]
        return vars(piece) | {"rows": rows, "numeric": [not column for column in words]}
    text = _PIECE.dump_json(piece, warnings=False, fallback=lambda value: value.tolist())
    fields = json.loads(text, parse_float=lambda number: float(f"{float(number):.4g}"))
    if "patches" in fields:
        fields["patches"] = store.add(fields["patches"])
    return fields


def _json(value: Any) -> str:
    """No text in it can close the script element that holds it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
