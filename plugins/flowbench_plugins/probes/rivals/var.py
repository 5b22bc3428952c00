from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

import flowbench
from flowbench import (
    At,
    Capability,
    Explanation,
    Finding,
    NotApplicable,
    Overlay,
    Piece,
    Record,
    Reweigh,
    Run,
    Shading,
    UsageError,
)
from flowbench_plugins.probes.options import Several, check_below
from flowbench_plugins.probes.rivals.method import Rival, require_picture

Flags = NDArray[np.bool_]
PATCH, SINK = 1, 2
"""The bits of a key's label."""
PUBLISHED = {(4096, 11008): [1415, 2533], (5120, 13824): [2100, 4743]}
"""The sinks' dimensions in Llama 2, by its hidden and its inner width."""
_of_scenes: WeakKeyDictionary[Any, dict[Any, tuple[list[int], Flags]]] = WeakKeyDictionary()


class Var(Rival):
    """Visual attention redistribution (Kang et al., 2025): from sink tokens to the patches."""

    name = "var"
    needs = (Capability.PATCH_STATES,)

    strength: float = Field(0.4, ge=0, le=1)
    """The share of the sinks' attention that is moved. 0 is the plain model."""
    tau: PositiveFloat = 20.0
    """A sink has this many times its root mean square in one of the `dimensions`."""
    dimensions: Several[NonNegativeInt] | None = Field(None, min_length=1)
    """By default the published ones for Llama 2, or else those that make the first token a sink."""
    least_on_picture: float = Field(0.2, ge=0, le=1)
    """A head is changed only if it gives the picture this much of its attention..."""
    most_on_sinks: float = Field(0.5, ge=0, lt=1)
    """...and the picture's sinks no more than this share of that."""
    from_layer: PositiveInt = 2
    """The first layer that is changed. The last layer never is."""

    def check_model(self, model: flowbench.Model) -> None:
        if self.from_layer > model.depth - 2:
            raise UsageError(f"from_layer must come before this model's last, {model.depth - 1}.")
        check_below(model.decoder.hidden_size, "dimension", *self.dimensions or ())

    def run(self, trace: flowbench.Trace) -> Finding:
        require_picture(trace)
        dimensions, up_to_picture = self._scene_sinks(trace)
        after = range(trace.scene.length, len(trace))
        # A later row's input depends on the edits below it. Each round settles one more layer.
        sinks = np.pad(up_to_picture, ((0, 0), (0, len(after))))
        while True:
            edited = trace.edited(*self._edits(trace, sinks)) if self.strength else trace
            found = [flags[:, dimensions].any(axis=1) for flags in self._massive(edited, after)]
            if np.array_equal(found, sinks[:, after.start :]):
                break
            sinks[:, after.start :] = found
        visual = sinks[:, trace.patches.position]
        values = {"dimensions": dimensions, "sink_patches": int(visual.any(axis=0).sum())}
        arrays = {"patches": trace.patches.table(), "sinks": visual.mean(axis=0, dtype=np.float32)}
        return Finding(values, arrays, answer=edited)

    def explain(self) -> Explanation:
        return Explanation(
            f"The model answered again with {self.strength:.0%} of the attention on sink tokens "
            "moved to the other patches.",
            paper="Visual Attention Redistribution (Kang et al., ICLR 2025)",
            terms={"sink": "a token with a huge value in a few dimensions, which draws attention"},
        )

    def view(self, run: Run, record: Record) -> Sequence[Piece]:
        arrays = run.arrays(record)
        shadings = [Shading("share of the layers in which it is a sink", arrays["sinks"].tolist())]
        caption = "The brighter a patch, the more layers take attention away from it."
        patches = arrays["patches"].tolist()
        return [Overlay(title="Sinks", caption=caption, patches=patches, shadings=shadings)]

    def _edits(self, trace: flowbench.Trace, sinks: Flags) -> Iterator[Reweigh]:
        """`sinks` is [layers, prompt]. Layers that have the same ones share an edit."""
        readers = trace.rows(range(trace.scene.length, len(trace)), answer=True, last=True)
        is_patch = np.isin(np.arange(len(trace)), trace.patches.position)
        distinct, of_layer = np.unique(sinks, axis=0, return_inverse=True)
        for index, is_sink in enumerate(distinct):
            alike = self.from_layer + np.flatnonzero(of_layer == index)
            layers = np.intersect1d(alike, trace.model.attention_layers).tolist()
            if is_sink.any() and layers:
                labels = PATCH * is_patch + SINK * is_sink
                # The prompt's final row is last at first, and must be a sink then too.
                keys = trace.rows(labels > 0, answer=is_sink[-1], last=is_sink[-1])
                rule, of_keys = self._redistribute, labels[labels > 0]
                yield Reweigh(keys, readers, rule, layers, after_softmax=True, labels=of_keys)

    def _redistribute(self, weights: Any, labels: Any) -> Any:
        """`weights` is [heads, rows, keys], and `labels` [rows, keys]."""
        of_sinks, of_others = weights * (labels >= SINK), weights * (labels == PATCH)
        on_picture = (weights * (labels & PATCH)).sum(-1, keepdim=True)
        on_others = of_others.sum(-1, keepdim=True)
        acts = (on_picture >= self.least_on_picture) & (on_others > 0)
        acts &= on_picture - on_others <= self.most_on_sinks * on_picture
        moved = of_sinks.sum(-1, keepdim=True) * of_others / on_others.where(acts, 1) - of_sinks
        return weights + self.strength * acts * moved

    def _scene_sinks(self, trace: flowbench.Trace) -> tuple[list[int], Flags]:
        """The dimensions, and the sinks [layers, rows] up to the picture's end. No edit of ours
        reaches those rows, so the questions on one picture share them."""
        known = _of_scenes.setdefault(trace.prefix, {}) if trace.is_plain else {}
        if (key := self.model_dump_json()) not in known:
            massive = [np.nonzero(f) for f in self._massive(trace, range(trace.scene.length))]
            at_first = np.concatenate([columns[rows == 0] for rows, columns in massive])
            dimensions = self.dimensions or _published(trace.model) or np.unique(at_first).tolist()
            sinks = np.zeros((len(massive), trace.scene.length), dtype=bool)
            for of_layer, (rows, columns) in zip(sinks, massive, strict=True):
                of_layer[rows[np.isin(columns, dimensions)]] = True
            known[key] = dimensions, sinks
        if not known[key][0]:
            raise NotApplicable(f"No dimension of the first token exceeds tau, {self.tau:g}.")
        return known[key]

    def _massive(self, trace: flowbench.Trace, rows: range) -> Iterator[Flags]:
        """For each changed layer, [rows, hidden]: where its input exceeds tau times the RMS."""
        below = f"{self.from_layer - 1}..{trace.model.depth - 3}"
        for values in trace.scan(At("residual", trace.rows(rows), below)):
            states = values.tensor[0].float()
            added = trace.prefill.feed.additions.get(values.layers[0])
            if added is not None and not rows.start:  # some towers feed the first layers too
                states = states + added.to(states.device)
            squares = states.square()
            yield (squares > self.tau**2 * squares.mean(-1, keepdim=True)).cpu().numpy()


def _published(model: flowbench.Model) -> list[int] | None:
    config = model.module.config.get_text_config()
    is_llama_2 = config.model_type == "llama" and config.vocab_size // 1000 == 32
    return PUBLISHED.get((config.hidden_size, config.intermediate_size)) if is_llama_2 else None
