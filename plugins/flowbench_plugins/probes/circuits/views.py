"""The tables and overlays that CircuitProbe's experiments share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from flowbench import (
    Estimate,
    Overlay,
    Record,
    Run,
    Shading,
    Table,
    statistics,
)


def mean(records: Sequence[Record], values: Any) -> Estimate:
    return statistics.mean(values, [record.group for record in records])


def accuracy(records: Sequence[Record], condition: str | None) -> Estimate | None:
    """The accuracy in percent under a condition or, for None, of the plain model."""
    scored = [record for record in records if record.score is not None]
    answers = [r.conditions[condition] if condition else r.baseline or r for r in scored]
    right = [bool(answer.correct) for answer in answers]
    return statistics.share(right, [record.group for record in scored]).percent if scored else None


def own_accuracy(records: Sequence[Record]) -> Estimate | None:
    """The accuracy in percent of the answers that a probe gave in place of the plain model's."""
    return accuracy([record.model_copy(update={"baseline": None}) for record in records], None)


def probability(records: Sequence[Record], condition: str) -> Estimate:
    """The mean probability of the right answer, in percent."""
    chances = [record.found["probability"][condition] for record in records]
    return mean(records, chances).within(0, 1).percent


def claims(
    differences: Mapping[str, tuple[str, Sequence[Record], Any]],
) -> tuple[dict[str, Any], Table]:
    """Test differences that the paper says are above 0.

    `differences` gives, for each equation, the difference in words, its samples and their values.
    """
    values, rows = {}, []
    for equation, (words, records, paired) in differences.items():
        difference = mean(records, paired) if records else None
        groups = [record.group for record in records]
        verdict = statistics.verdict(difference, groups) if difference else "too few samples"
        values[equation] = {
            "verdict": verdict,
            "n": len(records),
            **(asdict(difference) if difference else {}),
        }
        rows.append([equation, words, difference, len(records), verdict])
    table = Table(
        title="The paper's claims",
        caption="Paired differences with 95% intervals. A claim holds if its interval is above 0 "
        "and fails if it is below, on at least five pictures or videos.",
        columns=["claim", "difference", "mean", "n", "verdict"],
        rows=rows,  # type: ignore[arg-type]
        headline=True,
    )
    return {"claims": values}, table


def chosen_tokens(run: Run, record: Record, title: str) -> Overlay:
    """Draws each of the sample's arrays of flags over its frames."""
    arrays = run.arrays(record)
    shadings = [
        Shading(name, chosen=np.flatnonzero(arrays[name]).tolist())
        for name in sorted(arrays, key=lambda name: (not name.startswith("object"), name))
        if arrays[name].dtype == bool
    ]
    return Overlay(title=title, patches=arrays["patches"].tolist(), shadings=shadings)
