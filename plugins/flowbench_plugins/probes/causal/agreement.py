"""How well attribution's estimates rank the sites that were also patched for real."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from flowbench import Record, Table, statistics

N_TOP = 10


def agreement(
    records: Sequence[Record], shares: Callable[[Record, str], NDArray[np.float64]]
) -> tuple[dict[str, float], Table]:
    """`shares` gives a sample's values at all sites, with NaN at those that were not patched."""
    from scipy.stats import spearmanr

    measures: dict[str, dict[int, float]] = {}
    for index, record in enumerate(records):
        exact, estimated = shares(record, "restored"), shares(record, "estimated")
        is_patched, own = ~np.isnan(exact), {}
        exact, estimated = exact[is_patched], estimated[is_patched]
        if len(set(exact)) > 1 and len(set(estimated)) > 1:
            own["rank correlation"] = spearmanr(exact, estimated).statistic
        if len(exact):
            own["mean absolute error"] = np.abs(exact - estimated).mean()
        if is_patched.all() and len(exact) > N_TOP:
            top, guessed = (np.argsort(-np.abs(side))[:N_TOP] for side in (exact, estimated))
            own[f"share of the top {N_TOP} found"] = np.isin(top, guessed).mean()
        for name, value in own.items():
            measures.setdefault(name, {})[index] = value
    means = {
        name: statistics.mean(list(found.values()), [records[n].group for n in found])
        for name, found in measures.items()
    }
    table = Table(
        title="Attribution beside exact patching",
        caption="Within each sample, over the sites that were patched for real.",
        columns=["", "mean", "n"],
        rows=[[name, mean, len(measures[name])] for name, mean in means.items()],
        headline=True,
    )
    return {name: mean.value for name, mean in means.items()}, table
