"""What tables of metrics must explain: official scores, cut-off replies and missing intervals."""

import math
from collections.abc import Iterable
from dataclasses import replace

from flowbench.results.pieces import Table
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


def explaining_gaps(table: Table, n_pictures: int) -> Table:
    """The table, with a caption that says why a value is undefined or has no interval."""
    estimates = [cell for row in table.rows for cell in row if isinstance(cell, Estimate)]
    defined = [estimate for estimate in estimates if not math.isnan(estimate.value)]
    notes = []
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
