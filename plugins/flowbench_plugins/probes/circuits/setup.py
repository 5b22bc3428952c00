"""The objects, layer ranges and answers that CircuitProbe's experiments share."""

from __future__ import annotations

from collections.abc import Sequence

import flowbench
from flowbench import (
    NotApplicable,
    Sample,
    UsageError,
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
"""Each stage's first and last layer, in a model of 32."""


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
    return spelt[0] if len(spelt) == 1 else max(spelt, key=lambda ids: trace.logprobs(ids).sum())
