"""The gap between a sample's logit difference and its counterfactual's, which patching closes."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowbench import Estimate, Record, Table, statistics

CAPTION = "How strongly the model favours the right answer on each picture, before patching."


def pooled(records: Sequence[Record], shares: ArrayLike) -> list[Estimate]:
    """For each column of [samples, columns]: the mean change over the mean gap."""
    gaps = np.array([_gap(record) for record in records])
    changes = np.asarray(shares) * gaps[:, None]
    return statistics.ratios(changes, gaps, [record.group for record in records])


def of_run(records: Sequence[Record]) -> Table:
    groups = [record.group for record in records]
    rows: list[list[Any]] = [
        [side, statistics.mean([r.found["logit_difference"][side] for r in records], groups)]
        for side in ("sample", "counterfactual")
    ]
    rows.append(["gap", statistics.mean([_gap(record) for record in records], groups)])
    origins = Counter(record.found["counterfactual"] for record in records)
    counted = ", ".join(f"{n} {name}" for name, n in origins.items())
    caption = f"{CAPTION} Counterfactuals: {counted}."
    if backwards := sum(_gap(record) < 0 for record in records):
        caption += f" In {backwards} the gap is negative, and cancels some of the others'."
    return Table(
        title="Logit differences",
        caption=caption,
        columns=["run", "answer - contrast"],
        rows=rows,
        headline=True,
    )


def of_sample(record: Record) -> Table:
    found = record.found
    return Table(
        title="Logit differences",
        caption=f"{CAPTION} Counterfactual: {found['counterfactual']}.",
        columns=["run", f"{found['answer']!r} - {found['contrast']!r}"],
        rows=[list(side) for side in found["logit_difference"].items()],
    )


def _gap(record: Record) -> float:
    differences = record.found["logit_difference"]
    return float(differences["sample"] - differences["counterfactual"])
