"""Asks a probe to sum up a run. A fault in what it returns costs that value or piece alone."""

import logging
import math
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter

from flowbench.errors import SampleError
from flowbench.host.probe import Overview, Probe
from flowbench.results.numbers import numbers
from flowbench.results.pieces import PIECE, Explanation, Piece, Table, as_json
from flowbench.results.records import plain_json
from flowbench.results.run import Run
from flowbench.results.statistics import Estimate

log = logging.getLogger("flowbench")
_EXPLANATION = TypeAdapter(Explanation)


def checked_overview(probe: Probe, run: Run) -> tuple[Overview, list[str]]:
    """The part of the probe's overview that can be saved, and a note on each part that cannot."""
    try:
        overview = probe.summarise(run)
        given_values, given_pieces = dict(overview.values), list(overview.pieces)
        result = str(overview.result)
    except Exception as error:  # hours of samples must still get their metrics and page
        log.debug("The probe's summary failed", exc_info=True)
        return Overview(), [f"{probe.name} could not sum up its results: {error!r}"]

    values: dict[str, Any] = {}
    pieces, notes = [], []
    for key, value in given_values.items():
        try:
            values |= plain_json({key: value})
        except SampleError as error:
            notes.append(f"The summary leaves out {probe.name}'s value {key!r}. {error}")
    for piece in given_pieces:
        try:
            pieces.append(_as_saved(piece))
        except Exception as error:
            log.debug("A piece of the probe's summary is faulty", exc_info=True)
            title, fault = getattr(piece, "title", piece), " ".join(repr(error).split())[:200]
            notes.append(f"The summary leaves out {probe.name}'s piece {title!r}: {fault}")
    return Overview(values, pieces, result), notes


def checked_explanation(probe: Probe, method: Probe | None = None) -> Explanation:
    """The probe's own or, if that is faulty, the default. The method adds its terms."""
    try:
        own = _EXPLANATION.validate_python(vars(probe.explain()))
    except Exception as error:
        log.warning("%s could not explain itself: %r", probe.name, error)
        own = Probe.explain(probe)
    if method is None:
        return own
    changed = checked_explanation(method)
    return replace(own, terms={**changed.terms, method.name: changed.intervention, **own.terms})


def _as_saved(piece: Piece) -> Piece:
    """The piece as it will be read back, with NumPy's numbers as Python's."""
    saved = PIECE.validate_json(as_json(piece))
    numbers(saved)  # raises if a chart has fewer values than places for them
    if isinstance(saved, Table):
        if any(len(row) != len(saved.columns) for row in saved.rows):
            raise ValueError("each row needs a cell for each column")
        return replace(saved, rows=[[_as_number(cell) for cell in row] for row in saved.rows])
    return saved


def _as_number(cell: Any) -> Any:
    """summary.json spells NaN as text, which only inside an Estimate is read back as a number."""
    return Estimate(cell) if isinstance(cell, float) and not math.isfinite(cell) else cell
