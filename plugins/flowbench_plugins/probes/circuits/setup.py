"""The objects, layer ranges and answers that CircuitProbe's experiments share."""

from __future__ import annotations

import random
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

import flowbench
from flowbench import (
    FlowbenchError,
    NotApplicable,
    Sample,
    SampleError,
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
    return {name: scaled(layers, 32, depth) for name, layers in STAGES.items()}


def scaled(layers: tuple[int, int], papers_depth: int, depth: int) -> tuple[int, int]:
    """The first and last layer of a range, at the same relative depth in another model."""
    first = min(round(layers[0] * depth / papers_depth), depth - 1)
    return first, max(round((layers[1] + 1) * depth / papers_depth) - 1, first)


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
    forms = dict.fromkeys(form for text in references for form in (text, capitalised(text)))
    spelt = [trace.tokens_of(form) for form in forms if form] or [list(trace.reply.tokens)]
    if not spelt[0]:
        raise NotApplicable("The sample has no reference, and the reply is empty.")
    return spelt[0] if len(spelt) == 1 else max(spelt, key=trace.loglikelihood)


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def plain_text(text: str) -> str:
    """An answer without its case and full stop."""
    return text.strip().rstrip(".").casefold()


def probability(trace: flowbench.Trace, answer: Sequence[int]) -> float:
    return float(np.exp(trace.loglikelihood(answer)))


def mean_patch(
    model: flowbench.Model, samples: Sequence[Sample], seed: int, n_media: int
) -> NDArray[np.float32]:
    """[streams, hidden]: over the patches of so many of the samples' media, drawn by the seed."""
    distinct = list({sample.media: sample for sample in samples if sample.media}.values())
    random.Random(seed).shuffle(distinct)
    sums, count = [], 0
    for sample in distinct:
        with suppress(SampleError):  # the run records the fault when it reaches that sample
            features = model.patch_features(sample)
            sums.append(features.sum(axis=0, dtype=np.float64))
            count += len(features)
        if len(sums) == n_media:
            break
    if not sums:
        raise FlowbenchError("None of the task's media can be read, so there is no mean patch.")
    return np.asarray(np.sum(sums, axis=0) / count, dtype=np.float32)
