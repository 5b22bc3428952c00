"""Every attention head's effect on the reply, and a test of the top ones on other pictures."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, zip_longest
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

import flowbench
from flowbench import (
    At,
    Explanation,
    Finding,
    NotApplicable,
    Overview,
    Piece,
    Probe,
    Record,
    Run,
    Sample,
    SampleError,
    UsageError,
    Write,
)
from flowbench_plugins.probes.causal import heads_views

Floats = NDArray[np.float32]
FEWEST_PICTURES = 10
"""So that the half on which the heads are tested has the five that an interval needs."""


class Heads(Probe):
    """Ablate each attention head at the last row; then test the top ones on other pictures."""

    name = "heads"
    keep = "all"

    ablation: Literal["zero", "mean"] = "zero"
    """What takes the place of a head's output. The mean is that of the reference samples."""
    top: PositiveInt = 10
    """How many heads are chosen: those whose loss lowers the reply's probability most."""
    factor: float = Field(2.0, gt=0)
    """What their output is multiplied by, to amplify them."""
    reference: int = Field(32, ge=2)
    """The most samples that choose the heads. The seed draws them from half of the pictures."""

    _mean: Floats
    """[attention layers, heads, width]"""
    _chosen: NDArray[np.intp] | None = None
    """Indices into the flattened [attention layers, heads]. None if there are too few pictures."""
    _choosing_pictures: set[str]

    @property
    def label(self) -> str:
        return "heads" if self.ablation == "zero" else "heads (ablation: mean)"

    def check_model(self, model: flowbench.Model) -> None:
        if 2 * self.top > (count := len(model.attention_layers) * model.heads):
            raise UsageError(
                f"top={self.top} leaves too few of this model's {count} heads for as many others."
            )

    def prepare(self, model: flowbench.Model, samples: Sequence[Sample], seed: int) -> None:
        by_picture = defaultdict(list)
        for sample in samples:
            by_picture[sample.cluster].append(sample)
        pictures = list(by_picture)
        random.Random(seed).shuffle(pictures)
        can_confirm = len(pictures) >= FEWEST_PICTURES
        choosing = pictures[: len(pictures) // 2] if can_confirm else pictures
        self._choosing_pictures, self._chosen = set(choosing), None
        in_turns = zip_longest(*(by_picture[picture] for picture in choosing))
        reference = [sample for turn in in_turns for sample in turn if sample]

        if self.ablation == "mean":
            traces = islice(_traces(model, reference), self.reference)
            outputs = [trace.read(At("head", "last")).numpy()[:, 0] for trace in traces]
            if len(outputs) < 2:
                raise UsageError("A head's mean needs at least two samples. Use ablation=zero.")
            self._mean = np.mean(outputs, axis=0)
        if can_confirm:
            traces = islice(_traces(model, reference), self.reference)
            if effects := [self._effects(trace) for trace in traces]:
                mean = np.mean(effects, axis=0)
                self._chosen = np.argsort(mean, axis=None, kind="stable")[: self.top]

    def run(self, trace: flowbench.Trace) -> Finding:
        if not trace.reply.tokens:
            raise NotApplicable("The reply is empty.")
        effect, first = self._effects(trace), trace.reply.tokens[:1]
        values: dict[str, Any] = {"token": trace.model.spell(first), "effect": effect}
        if trace.model.linear_layers:
            values["layers"] = trace.model.attention_layers
        if self._chosen is None:
            return Finding(values)
        values["chosen"] = _as_pairs(self._chosen, trace.model)
        if trace.sample.cluster in self._choosing_pictures:
            return Finding(values)

        others = np.setdiff1d(np.arange(effect.size), self._chosen)
        drawn = trace.random("heads").choice(others, self.top, replace=False)
        values["random"] = _as_pairs(drawn, trace.model)
        edits = {}
        for name, heads in (("top", values["chosen"]), ("random", values["random"])):
            edits[f"{name} ablated"] = [self._ablated(trace.model, *head) for head in heads]
            edits[f"{name} amplified"] = [_output(*head).scale(self.factor) for head in heads]
        plain, *edited = trace.logprobs_under([[], *edits.values()], first)[:, 0]
        values["change"] = dict(zip(edits, np.array(edited) - plain, strict=True))
        conditions = {name: trace.edited(*edit) for name, edit in edits.items()}
        return Finding(values, conditions=conditions)

    def explain(self) -> Explanation:
        how = "zero" if self.ablation == "zero" else "its mean"
        return Explanation(
            "To find the attention heads that carry the answer, each one's output at the last "
            f"position was in turn set to {how}.",
            terms={
                "log P": "the logarithm of the probability of the reply's first token; -0.7 "
                "halves it",
                "top": f"the {self.top} heads whose loss costs most, on other pictures",
                "ablated": f"their output is set to {how}",
                "amplified": f"their output is multiplied by {self.factor:g}",
            },
        )

    def summarise(self, run: Run) -> Overview:
        return heads_views.overview(run.probed, self.top, FEWEST_PICTURES)

    def view(self, run: Run, record: Record) -> Sequence[Piece]:
        return heads_views.of_sample(record)

    def _effects(self, trace: flowbench.Trace) -> Floats:
        """[attention layers, heads]: the change in the first reply token's log-probability."""
        model = trace.model
        shape = len(model.attention_layers), model.heads
        every_head = _as_pairs(np.arange(np.prod(shape)), model)
        edits = [[self._ablated(model, *head)] for head in every_head]
        logprobs = trace.logprobs_under([[], *edits], trace.reply.tokens[:1])[:, 0]
        return np.reshape(logprobs[1:] - logprobs[0], shape)

    def _ablated(self, model: flowbench.Model, layer: int, head: int) -> Write:
        at = _output(layer, head)
        if self.ablation == "zero":
            return at.scale(0)
        return at.set(self._mean[model.attention_layers.index(layer), head])


def _output(layer: int, head: int) -> At:
    return At("head", "last", layer, head)


def _as_pairs(heads: NDArray[np.intp], model: flowbench.Model) -> list[tuple[int, int]]:
    """The layer and the head of each."""
    layers = model.attention_layers
    return [(layers[index // model.heads], index % model.heads) for index in heads.tolist()]


def _traces(model: flowbench.Model, samples: Sequence[Sample]) -> Iterator[flowbench.Trace]:
    """Those of the samples that can be read, and whose reply has a first token."""
    for sample in samples:
        with suppress(SampleError):  # the run records the fault when it reaches that sample
            [trace] = model.trace([replace(sample, max_new_tokens=1)])
            if trace.reply.tokens:
                yield trace
