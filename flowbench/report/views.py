"""The pieces that stand for a whole run, and for one of its samples."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from flowbench.errors import FlowbenchError
from flowbench.host.probe import Probe
from flowbench.report.compare import compare_runs, run_names
from flowbench.results.pieces import Curves, Piece, Table
from flowbench.results.records import Record
from flowbench.results.run import Run

log = logging.getLogger("flowbench")


def sample_pieces(run: Run, probe: Probe | None, record: Record) -> Sequence[Piece]:
    """The probe's view or, if it has none, its values as they are."""
    if record.probe is None:
        return []
    note = ""
    try:
        if probe is not None and (pieces := probe.view(run, record)):
            return pieces
    except Exception as error:  # one sample's view must not cost the page
        log.debug("The view of %s failed", record.id, exc_info=True)
        note = f"The probe could not draw this sample: {error!r}"
    rows: list[list[Any]] = [
        [key, value if isinstance(value, int | float) else str(value)[:300]]
        for key, value in record.probe.items()
    ]
    return (
        [Table(title="Probe", caption=note, columns=["", "value"], rows=rows)]
        if rows or note
        else []
    )


def joint_pieces(runs: Sequence[Run]) -> list[Piece]:
    """For several runs: their comparison, and each main curve with a panel for each run."""
    pieces: list[Piece] = []
    if len(runs) > 1 and len({run.manifest.task for run in runs}) == 1:
        with suppress(FlowbenchError):  # no samples in common
            pieces.append(compare_runs(runs))
    twins: dict[str, list[Curves]] = defaultdict(list)
    for name, run in zip(run_names(runs), runs, strict=True):
        for piece in run.summary.pieces:
            if isinstance(piece, Curves) and not piece.figure:
                twins[piece.title].append(replace(piece, title=name, figure=piece.title))
    return pieces + [piece for panels in twins.values() if len(panels) > 1 for piece in panels]
