"""One set of rows on its way through the layers. Every computation of the engine is one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from flowbench.engine import attention
from flowbench.engine.attention import ALL, Mask, Segment
from flowbench.engine.batch import Batch
from flowbench.engine.kernels import KeyValues
from flowbench.engine.masks import KeySet, Masks
from flowbench.engine.rows import PADDING, Rows

MASK_ROWS = 1024
"""A mask is built for so many rows at a time, so that none grows with the prompt's square."""


@dataclass(frozen=True)
class LayerAttention:
    """A layer's queries [branches, heads, rows, width], and the keys that they will read."""

    layer: int
    query: Tensor
    scale: float
    keys: Sequence[tuple[KeySet, KeyValues]]
    masks: Masks
    may_see_nothing: bool
    cuts_of: Tensor | None = None

    def output(self) -> Tensor:
        """[branches, rows, heads, width], through the fused kernel."""
        layer, masks, n_rows = self.layer, self.masks, self.query.shape[2]
        causal = [masks.is_causal(layer, keys) for keys, _ in self.keys]
        dense = n_rows > MASK_ROWS and any(
            masks.varies_by_row(layer, keys) and not is_causal
            for (keys, _), is_causal in zip(self.keys, causal, strict=True)
        )
        if dense:
            chunks = (slice(first, first + MASK_ROWS) for first in range(0, n_rows, MASK_ROWS))
            return torch.cat([self._attend(rows, self._reachable(rows)) for rows in chunks], dim=1)
        segments = [
            Segment(ALL, stored, causal=True) if is_causal else self._segment(keys, stored, ALL)
            for (keys, stored), is_causal in zip(self.keys, causal, strict=True)
        ]
        return self._attend(ALL, segments)

    def segments(self, rows: slice) -> list[Segment]:
        """All keys in the order of their positions, each with an explicit mask for these rows."""
        return [self._segment(keys, stored, rows) for keys, stored in self.keys]

    def weights(self, rows: slice) -> Tensor:
        """[heads, rows, keys] in float32, for a pass of one branch."""
        query, segments = self.query[:, :, rows], self.segments(rows)
        return attention.weights(query, segments, self.scale, may_see_nothing=self.may_see_nothing)

    def _segment(self, keys: KeySet, stored: KeyValues, rows: slice) -> Segment:
        return Segment(keys.branches, stored, self.masks.mask(self.layer, keys, rows, self.cuts_of))

    def _reachable(self, rows: slice) -> list[Segment]:
        """As `segments`, without the keys of later rows, where no row can see those."""
        *shared, own = self.segments(rows)
        n_later = self.query.shape[2] - rows.stop
        if n_later > 0 and own.mask and self.keys[-1][0].ends_in_rows and self.masks.looks_back:
            earlier = KeyValues(*(tensor[:, :, :-n_later] for tensor in own.stored))
            own = Segment(ALL, earlier, Mask(own.mask.visible[..., :-n_later]))
        return [*shared, own]

    def _attend(self, rows: slice, segments: Sequence[Segment]) -> Tensor:
        query = self.query[:, :, rows]
        return attention.attend(query, segments, self.scale, may_see_nothing=self.may_see_nothing)


Attend = Callable[[LayerAttention], Tensor]
"""Stands in for `LayerAttention.output`, to read or change a layer's attention."""


class Pass:
    """Rows that follow those in the batch's cache. With `store`, their keys join it."""

    def __init__(self, batch: Batch, rows: Rows, *, store: bool = False) -> None:
        self.batch, self.rows, self._store = batch, rows, store
        cache, start = batch.cache, int(rows.host_at.min())
        padded = bool((rows.host_at == PADDING).any())
        if store:
            cache.reserve(rows.places.at, start, padded=padded)
            self._own = KeySet.own(rows, cache.at[:, : cache.length], cache.start, cache.padded)
        else:
            self._own = KeySet.own(rows, rows.places.at, start, padded)
        self._shared = {keys: KeySet.shared(keys, rows) for keys in cache.shared}
        pictures = batch.cross.shared if batch.cross else ()
        self._cross = {keys: KeySet.shared(keys, rows) for keys in pictures}
        self._masks = Masks(batch, rows)
        self._rotary = batch.decoder.rotary(rows.embeddings, rows.positions)

    def run(self, attend: Attend = LayerAttention.output) -> Tensor:
        """The last layer's output: [branches, rows, hidden]."""
        states = self.rows.embeddings
        for layer in range(self.batch.decoder.depth):
            states = self.layer(layer, states, attend)
        return states

    def layer(
        self,
        layer: int,
        states: Tensor,
        attend: Attend = LayerAttention.output,
        cuts_of: Tensor | None = None,
    ) -> Tensor:
        """One layer. `cuts_of` says which branch's cuts each entry of `states` takes."""
        decoder, pictures = self.batch.decoder, self.batch.cross
        if layer - 1 in self.rows.additions:
            states = states + self.rows.additions[layer - 1].to(states.device)
        arguments: Mapping[str, Any] = {}
        if decoder.kinds[layer].cross:
            if pictures is None:
                return states
            arguments = pictures.arguments(self.rows.places.at, len(states))

        def attend_here(query: Tensor, new: KeyValues, settings: Mapping[str, Any]) -> Tensor:
            scale = settings.get("scaling") or query.shape[-1] ** -0.5
            return attend(self.attention(layer, query, scale, new, cuts_of))

        return decoder.run_layer(layer, states, self._rotary[layer], attend_here, **arguments)

    def attention(
        self,
        layer: int,
        query: Tensor,
        scale: float,
        new: KeyValues | None = None,
        cuts_of: Tensor | None = None,
    ) -> LayerAttention:
        """`new` are the keys that the layer has just made. Without them, only the cache is read."""
        batch, is_cross = self.batch, self.batch.decoder.kinds[layer].cross
        if is_cross and batch.cross and new:
            batch.cross.store(layer, new)
        shared = self._cross if is_cross else self._shared
        keys = [(key_set, source.read(layer)) for source, key_set in shared.items()]
        if new and not is_cross:
            keys.append((self._own, batch.cache.write(layer, new) if self._store else new))
        may_see_nothing = is_cross or batch.cuts.may_blind(layer)
        return LayerAttention(layer, query, scale, keys, self._masks, may_see_nothing, cuts_of)
