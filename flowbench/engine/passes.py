"""One set of rows on its way through the layers. Every computation of the engine is one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from flowbench.engine import attention
from flowbench.engine.attention import Keys, Part
from flowbench.engine.batch import Batch, Store
from flowbench.engine.context import join
from flowbench.engine.rows import Places, Rows, sees

Attention = Callable[[int, Tensor, Sequence[Part], float], Tensor]
"""Stands in for `attention.attend`, and is told the layer first."""


class Pass:
    """The rows come after those that the batch has inherited and grown."""

    def __init__(self, batch: Batch, rows: Rows, *, keep_queries: bool = False) -> None:
        self.batch, self.rows = batch, rows
        self.keys: dict[int, Keys] = {}
        self.queries: dict[int, Tensor] | None = {} if keep_queries else None
        self.places = rows.places
        if batch.grown is not None:
            pairs = zip(batch.grown.places, rows.places, strict=True)
            self.places = Places(*(torch.cat(pair, dim=-1) for pair in pairs))
        self._rotary = batch.decoder.rotary(rows.embeddings, rows.positions)
        self._biases: dict[Any, list[Tensor]] = {}
        self._visible: dict[Any, list[Tensor]] = {}

    def run(self, attend: Attention | None = None) -> Tensor:
        """The last layer's output: [branches, rows, hidden]."""
        states = self.rows.embeddings
        for layer in range(self.batch.decoder.depth):
            states = self.layer(layer, states, attend=attend)
        return states

    def layers(self) -> Iterator[Tensor]:
        """Every layer's output."""
        states = self.rows.embeddings
        for layer in range(self.batch.decoder.depth):
            states = self.layer(layer, states)
            self.keys.clear()
            yield states

    def grow(self, n_probes: int) -> None:
        """Hand the keys of this pass, but for its probe rows, to the batch's later passes."""
        kept = slice(None, -n_probes or None)
        layers = {i: Keys(k[:, :, kept], v[:, :, kept]) for i, (k, v) in self.keys.items()}
        self.batch.grown = Store(layers, Places.plain(self.places.at[:, kept]))

    def layer(
        self,
        layer: int,
        states: Tensor,
        which: Tensor | None = None,
        attend: Attention | None = None,
    ) -> Tensor:
        """One layer. `which` names the branch whose cuts each row of `states` takes."""
        batch, decoder = self.batch, self.batch.decoder
        kind, cross = decoder.kinds[layer], batch.feeds[0].cross
        if layer - 1 in self.rows.additions:
            states = states + self.rows.additions[layer - 1].to(states.device)
        arguments: Mapping[str, Any] = {}
        if kind.cross:
            if cross is None:
                return states
            # The picture's keys are projected once. After that, one state keeps the layer content.
            source = cross.states[:1] if layer in batch.cross else cross.states
            arguments = cross.arguments(source.expand(len(states), -1, -1), self._cross("gate"))

        def attend_here(query: Tensor, new: Keys, settings: Mapping[str, Any]) -> Tensor:
            keys = self._keys(layer, new)
            scale = settings.get("scaling") or query.shape[-1] ** -0.5
            if self.queries is not None:
                self.queries[layer] = query * scale
            if attend is None and which is None and self._is_plainly_causal(layer):
                return torch.nn.functional.scaled_dot_product_attention(
                    query, *new, is_causal=True, scale=scale, enable_gqa=True
                )
            biases = (bias.to(query.device) for bias in self.biases(layer, which))
            parts = [Part(*pair) for pair in zip(keys, biases, strict=True)]
            if attend is None:
                return attention.attend(query, parts, scale)
            return attend(layer, query, parts, scale)

        return decoder.run_layer(layer, states, self._rotary[layer], attend_here, **arguments)

    def biases(self, layer: int, which: Tensor | None = None) -> list[Tensor]:
        """For each part of the layer's keys: [branches or 1, heads or 1, rows, keys]."""
        batch, kind = self.batch, self.batch.decoder.kinds[layer]
        signature = kind, batch.cuts.active[layer].tobytes()
        if which is None and signature in self._biases:
            return self._biases[signature]
        branches = batch.which if which is None else which
        lengths = batch.lengths[branches, None]
        if kind.cross:
            n_keys = batch.cross[layer].keys.shape[2]
            visible = [self._cross("visible")]
            visible[0] = torch.nn.functional.pad(visible[0], (0, n_keys - visible[0].shape[-1]))
            key_slots = [lengths + 2 + torch.arange(n_keys, device=lengths.device)]
        else:
            rows, earlier = self.rows, [store.places for store in batch.inherited]
            if kind not in self._visible:
                own = sees(rows.places, self.places, kind.window, rows.blocks)
                self._visible[kind] = [*(sees(rows.places, k, kind.window) for k in earlier), own]
            visible = self._visible[kind]
            key_slots = [_slots(keys, lengths) for keys in (*earlier, self.places)]
        row_slots, dtype = _slots(self.rows.places, lengths), batch.decoder.dtype
        shown = torch.zeros((), dtype=dtype, device=lengths.device)
        biases = [
            shown.where(
                batch.cuts.apply(seen[:, None], layer, branches, row_slots, slots),
                attention.hidden(dtype),
            )
            for seen, slots in zip(visible, key_slots, strict=True)
        ]
        if which is None:
            kept = {key: value for key, value in self._biases.items() if key[0] != kind}
            self._biases = kept | {signature: biases}
        return biases

    def _keys(self, layer: int, new: Keys) -> list[Keys]:
        batch = self.batch
        if batch.decoder.kinds[layer].cross:
            return [batch.cross.setdefault(layer, new)]
        if batch.grown is not None:
            new = join(batch.grown.layers.pop(layer), new)
        self.keys[layer] = new
        return [*(store.layers[layer] for store in batch.inherited), new]

    def _is_plainly_causal(self, layer: int) -> bool:
        batch, kind = self.batch, self.batch.decoder.kinds[layer]
        alone = not batch.inherited and batch.grown is None and len(batch.feeds) == 1
        plain = not kind.cross and kind.window is None and self.rows.blocks is None
        return alone and plain and batch.cuts.active.size == 0

    def _cross(self, name: str) -> Tensor:
        """A field of the feeds' cross-attention input, for these rows."""
        tables = [getattr(feed.cross, name) for feed in self.batch.feeds]
        picked = [
            table[at.clamp(0, len(table) - 1)].transpose(0, -1)
            for table, at in zip(tables, self.rows.places.at, strict=False)
        ]
        return pad_sequence(picked, batch_first=True).transpose(1, -1)


def _slots(places: Places, lengths: Tensor) -> Tensor:
    """Indices into a `Group`'s flags."""
    return torch.where(places.last, lengths + 1, torch.minimum(places.at, lengths))
