"""Reads a site, or the gradient at it, one layer at a time: for the prompt and a given answer."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flowbench.engine.attention import by_key_head
from flowbench.engine.batch import Batch
from flowbench.engine.branch import Branch, Prefill
from flowbench.engine.changes import Change, Location, RowLabels
from flowbench.engine.decoder import Decoder, guarded
from flowbench.engine.devices import upload
from flowbench.engine.layer_attention import MASK_ROWS, LayerAttention
from flowbench.engine.passes import Pass
from flowbench.engine.precision import require_finite
from flowbench.engine.replay import with_answer
from flowbench.engine.rows import Rows
from flowbench.engine.sites import Tap


class Reading(NamedTuple):
    layer: int
    rows: slice
    """Its part of the rows that were asked for."""
    values: Tensor
    """[rows, width], or [rows, heads, width or keys]."""


@dataclass
class _LayerRun:
    """What a layer's run leaves to read. For a gradient, `values` is part of `output`'s graph."""

    input: Tensor
    output: Tensor
    values: Tensor
    attention: LayerAttention | None


class Scan:
    """One pass over the rows that a location needs, under an edit."""

    @torch.no_grad()
    def __init__(
        self,
        decoder: Decoder,
        prompt: Prefill,
        edit: Sequence[Change],
        at: Location,
        tokens: Sequence[int],
        *,
        for_gradient: bool = False,
    ) -> None:
        self._decoder, self._at, self._tokens, self._length = decoder, at, tokens, len(prompt)
        reads_answer = at.rows.answer or (at.keys is not None and at.keys.answer)
        context = with_answer(decoder, prompt, tokens if reads_answer else tokens[:-1])
        branch, wanted = Branch(prompt.feed, context, edit), RowLabels.of(at.rows, len(tokens))
        # Without probe rows, a row serves both as itself and as last.
        has_probes = branch.two_streams or for_gradient or at.site == "weights"
        wanted = RowLabels(wanted.positions, wanted.is_last & has_probes, len(prompt))
        first = wanted.positions[~wanted.is_last].min(initial=branch.start)
        start = branch.block_start(int(first))
        n_probes = max(len(tokens), 1) * has_probes
        probes = range(len(prompt) - 1, len(prompt) - 1 + n_probes)
        rows = Rows.of([context.feed], [range(start, len(context))], [probes])
        self._forward = Pass(Batch(decoder, [branch], [start]), rows)
        n_keys = max(start + len(rows), len(prompt.feed.streams[0]))
        self._graph_bytes = _graph_bytes(decoder, len(rows), n_keys)
        self._rows = rows.places.labels(0, len(prompt)).find(wanted)

    def values(self) -> Iterator[Reading]:
        """From the first layer to the last."""
        states = self._forward.rows.embeddings
        for layer in range(max(self._at.layers) + 1):
            run = _run_layer(self._decoder, self._forward, self._at, layer, states, False)
            states = run.output
            if layer in self._at.layers:
                yield from self._read(layer, run, run.values, is_gradient=False)

    def gradients(self, contrast: int | None) -> Iterator[Reading]:
        """From the last layer to the first: of the tokens' log-probability or, with `contrast`,
        of the last token's logit less that token's."""
        for layer, run, gradient in self._backward(contrast):
            yield from self._read(layer, run, gradient, is_gradient=True)

    def attributions(
        self, contrast: int | None, targets: Mapping[int, Tensor]
    ) -> Iterator[Reading]:
        """As `gradients`, times the step from the values to each layer's target, over the width."""
        for layer, run, gradient in self._backward(contrast):
            step = targets[layer].to(gradient.device).float() - self._picked(run.values).float()
            yield Reading(layer, slice(None), (step * self._picked(gradient)).sum(dim=-1))

    def _backward(self, contrast: int | None) -> Iterator[tuple[int, _LayerRun, Tensor]]:
        """Each of the location's layers, its run, and the gradient by that run's `values`.

        If the layers' graphs do not fit the budget together, each is made again on the way back.
        """
        decoder, forward, at = self._decoder, self._forward, self._at
        layers = range(min(at.layers), decoder.depth)
        fit = len(layers) * self._graph_bytes <= decoder.budget.working
        states, kept = forward.rows.embeddings, list[_LayerRun | Tensor]()
        for layer in range(decoder.depth):
            run = _run_layer(decoder, forward, at, layer, states, fit and layer in layers)
            if layer in layers:
                kept.append(run if fit else states.cpu())
            states = run.output.detach()
        gradient = _objective_gradient(decoder, states, self._tokens, contrast)
        for layer in reversed(layers):
            if isinstance(source := kept.pop(), Tensor):
                source = _run_layer(decoder, forward, at, layer, source.to(decoder.device), True)
            gradient, at_site = torch.autograd.grad(
                source.output,
                [source.input, source.values],
                gradient.to(source.output.device),
                materialize_grads=True,
            )
            if layer in at.layers:
                yield layer, source, require_finite(at_site)

    def _read(
        self, layer: int, run: _LayerRun, values: Tensor, *, is_gradient: bool
    ) -> Iterator[Reading]:
        if self._at.site != "weights":
            yield Reading(layer, slice(None), self._picked(values))
            return
        assert run.attention is not None
        done = 0
        for rows in run.attention.runs(self._rows):
            with torch.no_grad():
                if is_gradient:
                    weights = _weight_gradients(run.attention, rows, values)
                else:
                    weights = run.attention.weights(rows)
                picked = self._of_keys(run.attention, require_finite(weights)).transpose(0, 1)
            yield Reading(layer, slice(done, done := done + len(rows)), self._of_heads(picked))

    def _picked(self, values: Tensor) -> Tensor:
        """The location's rows and heads, of a site's values [1, rows, ...]."""
        return self._of_heads(values.detach()[0, upload(self._rows, values.device)])

    def _of_heads(self, values: Tensor) -> Tensor:
        heads = self._at.heads
        return values if heads is None else values[:, upload(heads, values.device)]

    def _of_keys(self, attention: LayerAttention, weights: Tensor) -> Tensor:
        """The keys' prompt positions, then their answer's rows, then one column for last."""
        keys, held = self._at.keys, attention.key_labels(self._length)
        assert keys is not None
        if attention.is_cross:
            return weights[..., upload(keys.cross, weights.device)]
        wanted = RowLabels.of(keys, len(self._tokens))
        columns = upload(held.find(wanted)[~wanted.is_last], weights.device)
        if not keys.last:
            return weights[..., columns]
        on_itself = weights[..., -attention.rows.n_probes :].sum(dim=-1, keepdim=True)
        return torch.cat([weights[..., columns], on_itself], dim=-1)


def _graph_bytes(decoder: Decoder, n_rows: int, n_keys: int) -> int:
    """What a layer keeps for its way back: activations, masks, and every head's joined keys."""
    joined = 2 * n_keys * decoder.heads * decoder.head_width * decoder.dtype.itemsize
    return n_rows * (2 * decoder.row_bytes + 4 * n_keys) + math.ceil(n_rows / MASK_ROWS) * joined


@guarded
def _run_layer(
    decoder: Decoder, forward: Pass, at: Location, layer: int, states: Tensor, with_graph: bool
) -> _LayerRun:
    states = states.detach().requires_grad_(with_graph)
    run = _LayerRun(states, states, states, None)

    def look(values: Tensor) -> Tensor:
        run.values = values
        return values

    def attend(attention: LayerAttention) -> Tensor:
        run.attention = attention
        return look(attention.output())

    with torch.set_grad_enabled(with_graph):
        if at.site == "weights":
            run.output = forward.layer(layer, states, attend)
        else:
            run.output = forward.layer(layer, states, tap=Tap(at.site, look))
    require_finite(run.output)
    return run


@guarded
def _objective_gradient(
    decoder: Decoder, states: Tensor, tokens: Sequence[int], contrast: int | None
) -> Tensor:
    """By the last layer's output [1, rows, hidden], whose final rows predict the tokens."""
    gradient = torch.zeros_like(states)
    n_scored = len(tokens) if contrast is None else 1
    for chunk in decoder.head_chunks(n_scored):
        with torch.enable_grad():
            rows = states[0, -n_scored:][chunk].detach().requires_grad_()
            logits = decoder.logits(rows)
            if contrast is None:
                targets = upload(np.array(tokens[chunk])[:, None], logits.device)
                objective = logits.log_softmax(dim=-1).gather(1, targets).sum()
            else:
                objective = logits[0, tokens[-1]] - logits[0, contrast]
            [of_rows] = torch.autograd.grad(objective, [rows])
        gradient[0, -n_scored:][chunk] = of_rows
    return require_finite(gradient)


def _weight_gradients(
    attention: LayerAttention, rows: NDArray[np.intp], of_output: Tensor
) -> Tensor:
    """[heads, rows, keys], from the gradient of the heads' output. A hidden key's is 0."""
    of_rows = of_output[0, upload(rows, of_output.device)].transpose(0, 1).float()
    values = (segment.stored.values[0].float() for segment in attention.segments_of(rows))
    products = torch.cat([by_key_head(of_rows, own.mT) for own in values], dim=-1)
    return products.where(attention.scores(rows) > -torch.inf, 0)
