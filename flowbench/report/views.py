"""The pieces that show one sample."""

import logging
from collections.abc import Sequence
from typing import Any

from flowbench.host.probe import Probe
from flowbench.report.paths import without_folders
from flowbench.results.pieces import Piece, Table
from flowbench.results.records import Record
from flowbench.results.run import Run

log = logging.getLogger("flowbench")


def sample_pieces(run: Run, probe: Probe | None, record: Record) -> Sequence[Piece]:
    """The probe's view or, if it has none, a table of its values."""
    if record.probe is None:
        return []
    try:
        if probe is not None and (pieces := list(probe.view(run, record))):
            return pieces
    except Exception as error:  # one sample's view must not cost the page
        return [view_failed(record, error)]
    return [_values(record)] if record.probe else []


def view_failed(record: Record, error: Exception) -> Table:
    """What stands in for a view that could not be made."""
    log.debug("The view of %s failed", record.id, exc_info=error)
    return _values(record, f"The probe could not draw this sample: {error!r}")


def _values(record: Record, caption: str = "") -> Table:
    rows: list[list[Any]] = [
        [key, value if isinstance(value, int | float) else without_folders(str(value)[:300])]
        for key, value in record.found.items()
    ]
    caption = caption or "The values that the probe kept for this sample."
    return Table(title="Probe", caption=caption, columns=["", "value"], rows=rows)
