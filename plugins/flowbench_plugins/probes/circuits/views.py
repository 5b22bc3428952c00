"""The tables and overlays that CircuitProbe's experiments share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from flowbench import (
    Estimate,
    Overlay,
    Overview,
    Record,
    Run,
    Shading,
    Table,
    in_words,
    statistics,
)

VERDICTS = {
    "holds": "holds here",
    "fails": "fails here",
    "inconclusive": "is neither borne out nor refuted",
    "too few samples": "cannot be judged on so few samples",
}
P_ANSWER = {"P(answer)": "the probability that the model gives the right answer"}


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


class Claim(NamedTuple):
    """A paired difference that the paper says is above 0."""

    words: str
    """What the paper claims, as a clause."""
    difference: str
    """What is subtracted from what."""
    records: Sequence[Record]
    values: Any


def claims(by_equation: Mapping[str, Claim], main: Sequence[str]) -> Overview:
    """Test each claim. The result tells of the `main` ones."""
    values, said = {}, {}
    rows: list[list[Any]] = []
    for equation, (words, measure, records, paired) in by_equation.items():
        difference = mean(records, paired) if records else None
        groups = [record.group for record in records]
        verdict = statistics.verdict(difference, groups) if difference else "too few samples"
        values[equation] = {
            "verdict": verdict,
            "n": len(records),
            **(asdict(difference) if difference else {}),
        }
        claim = f"{words[0].upper()}{words[1:]} ({equation})"
        rows.append([claim, measure, difference, len(records), verdict])
        found = f": the difference is {in_words(difference, records)}" if difference else ""
        said[equation] = f"that {words} {VERDICTS[verdict]}{found}"
    table = Table(
        title="The paper's claims",
        caption="Eq. gives the number of the claim's equation in the paper. A claim holds if its "
        "paired difference is above 0 by more than chance, and fails if it is as clearly below.",
        columns=["claim", "difference", "mean", "n", "verdict"],
        rows=rows,
        headline=True,
    )
    result = f"The paper's claim {'; its claim '.join(said[equation] for equation in main)}."
    return Overview({"claims": values}, [table], result)


def chosen_tokens(run: Run, record: Record, title: str) -> Overlay:
    """Draws each of the sample's arrays of flags over its frames."""
    arrays = run.arrays(record)
    shadings = [
        Shading(name, chosen=np.flatnonzero(arrays[name]).tolist())
        for name in sorted(arrays, key=lambda name: (not name.startswith("object"), name))
        if arrays[name].dtype == bool
    ]
    caption = "The marked patches were replaced before the model read the picture."
    patches = arrays["patches"].tolist()
    return Overlay(title=title, caption=caption, patches=patches, shadings=shadings)
