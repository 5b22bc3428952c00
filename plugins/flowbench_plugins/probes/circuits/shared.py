"""What CircuitProbe's five probes share. See docs/circuits.md."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

import flowbench
from flowbench import (
    Estimate,
    NotApplicable,
    Overlay,
    Record,
    Run,
    Sample,
    Shading,
    Table,
    UsageError,
    statistics,
)

OBJECT = ("object", "object+1", "object+2")
STAGES = {
    "early": (0, 9),
    "early-middle": (5, 14),
    "middle": (11, 20),
    "middle-late": (15, 24),
    "late": (21, 31),
    "all": (0, 31),
}
"""First and last layer, of 32."""


def stages(depth: int) -> dict[str, tuple[int, int]]:
    """`STAGES`, scaled to the model's depth."""
    scaled = {}
    for name, (first, last) in STAGES.items():
        start = min(round(first * depth / 32), depth - 1)
        scaled[name] = start, max(round((last + 1) * depth / 32) - 1, start)
    return scaled


def require_boxes(probe: str, samples: Sequence[Sample]) -> None:
    if not any(sample.regions for sample in samples):
        raise UsageError(
            f"{probe} needs to know where the object is, and no sample has a box. Use star, "
            "coco_objects, vstar or demo; custom with a box column; or ask with --box."
        )


def right_answer(trace: flowbench.Trace) -> list[int]:
    """Of the references, as written or capitalised, the one that the plain model finds likeliest.

    A sample without a reference takes the model's own reply.
    """
    references = trace.sample.references
    forms = dict.fromkeys(
        form for text in references for form in (text, text[:1].upper() + text[1:])
    )
    spelt = [trace.tokens_of(form) for form in forms if form] or [list(trace.reply.tokens)]
    if not spelt[0]:
        raise NotApplicable("The sample has no reference, and the reply is empty.")
    return spelt[0] if len(spelt) == 1 else max(spelt, key=lambda one: trace.logprobs(one).sum())


def mean(records: Sequence[Record], values: Any) -> Estimate:
    return statistics.mean(values, [record.group for record in records])


def accuracy(records: Sequence[Record], condition: str | None) -> Estimate | None:
    """In percent, under a condition; or of the plain model."""
    scored = [record for record in records if record.score is not None]
    answers = [r.conditions[condition] if condition else r.baseline or r for r in scored]
    right = [bool(answer.correct) for answer in answers]
    return statistics.share(right, [record.group for record in scored]).percent if scored else None


def claims(
    differences: Mapping[str, tuple[str, Sequence[Record], Any]],
) -> tuple[dict[str, Any], Table]:
    """From equation -> (a difference that the paper says is above 0: words, samples, values)."""
    values, rows = {}, []
    for equation, (words, records, paired) in differences.items():
        found = mean(records, paired) if records else None
        groups = [record.group for record in records]
        verdict = statistics.verdict(found, groups) if found else "too few samples"
        values[equation] = {
            "verdict": verdict,
            "n": len(records),
            **(asdict(found) if found else {}),
        }
        rows.append([equation, words, found, len(records), verdict])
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
