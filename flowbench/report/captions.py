"""What captions must explain: official scores, cut-off replies, and intervals or their lack."""

import math
from collections.abc import Iterable
from dataclasses import replace

from flowbench.results.pieces import Bars, Curves, Piece, Table
from flowbench.results.statistics import FEWEST_GROUPS, Estimate

OFFICIAL = "official_"
CUT_OFF = (
    "A cut-off reply reached the token limit before the model had finished, so it may lack its "
    "answer. Raise -T max_new_tokens."
)


def official_beside_ours(metrics: Iterable[str]) -> list[str]:
    """The metrics in their order, but with `official_NAME` straight after `NAME`."""
    names = list(metrics)
    place = {name: index for index, name in enumerate(names)}

    def order(name: str) -> tuple[int, bool]:
        ours = name.replace(OFFICIAL, "")
        return place.get(ours, place[name]), ours != name

    return sorted(names, key=order)


def official_note(metrics: Iterable[str]) -> str:
    if not any(OFFICIAL in name for name in metrics):
        return ""
    return f"The {OFFICIAL} metrics read replies as the benchmark's own script does: cite those."


def sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def explaining_chart(piece: Piece) -> Piece:
    """The piece, with a caption that tells of a chart's bands, whiskers and shortened axis."""
    notes = []
    if isinstance(piece, Curves):
        notes += ["Bands are 95% intervals."] * any(line.is_interval for line in piece.series)
        if piece.is_cut_off:
            notes.append(f"Some values lie above the axis, which ends at {piece.y_most:g}.")
    if isinstance(piece, Bars) and any(bar.low is not None for bar in piece.values):
        notes.append("Whiskers are 95% intervals.")
    return replace(piece, caption=sentences(piece.caption, *notes))


def explaining_gaps(table: Table, n_pictures: int) -> Table:
    """The table, with a caption that says which values have intervals, and why others have none."""
    estimates = [cell for row in table.rows for cell in row if isinstance(cell, Estimate)]
    defined = [estimate for estimate in estimates if not math.isnan(estimate.value)]
    notes = ["Brackets hold 95% intervals."] * any(cell.low is not None for cell in defined)
    if any(estimate.low is None for estimate in defined):
        notes.append(
            f"Too few pictures for intervals: {n_pictures}, and they need {FEWEST_GROUPS}."
            if n_pictures < FEWEST_GROUPS
            else f"A value has no interval if it rests on fewer than {FEWEST_GROUPS} pictures, "
            "is the same on all of them, or comes from the task without one."
        )
    if len(defined) < len(estimates):
        notes.append("Undefined: there is nothing to take the value of, as in 0 / 0.")
    return replace(table, caption=sentences(table.caption, *notes))
