"""One set of rows on its way through the layers. Every computation of the engine is one."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from flowbench.engine.batch import Batch, Owners
from flowbench.engine.changes import Leaving, Reweighing, Site, Writing
from flowbench.engine.dropping import Staying
from flowbench.engine.kernels import KeyValues
from flowbench.engine.layer_attention import LayerAttention
from flowbench.engine.masks import KeySet, Masks
from flowbench.engine.rows import Rows
from flowbench.engine.sites import Sites, Tap, hooked

Attend = Callable[[LayerAttention], Tensor]
"""Stands in for `LayerAttention.output`, to look at a layer's attention."""


class Pass:
    """Rows that follow those in the batch's cache. With `store`, their keys join it."""

    def __init__(self, batch: Batch, rows: Rows, *, store: bool = False) -> None:
        self.batch, self.rows, self._store = batch, rows, store
        places, pictures = rows.places, batch.cross.shared if batch.cross else ()
        self._own = KeySet.own(batch.cache.reserve(places) if store else places, places)
        self._shared = {keys: KeySet.shared(keys, places) for keys in batch.cache.shared}
        self._cross = {keys: KeySet.shared(keys, places) for keys in pictures}
        self._masks = Masks(batch, rows)
        self._latest_staying: tuple[object, Staying] = None, Staying()

    @cached_property
    def _rotary(self) -> list[Any]:
        return self.batch.decoder.rotary(self.rows.embeddings, self.rows.positions)

    @cached_property
    def _by_layer(self) -> Tensor | None:
        with torch.no_grad(), self.batch.decoder.products:
            return self.batch.decoder.side.by_layer(self.rows.embeddings, self.rows.tokens)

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
        owners: Owners | None = None,
        tap: Tap | None = None,
    ) -> Tensor:
        """One layer under its edits. By default `states` has an entry for each branch.

        Between layers, it may be wider than the residual stream: see `SideInputs`.
        """
        batch, places, owners = self.batch, self.rows.places, owners or self.batch.owners
        decoder, pictures, kind = batch.decoder, batch.cross, batch.decoder.kinds[layer]
        lent = states[..., :0]
        if states.shape[2] > decoder.hidden_size:
            states, lent = states.tensor_split([decoder.hidden_size], dim=-1)
        if layer - 1 in self.rows.additions:
            states = states + self.rows.additions[layer - 1].to(states.device)
        sites = Sites(layer, places, batch.changes(Writing, layer, owners), tap)
        if kind.cross and pictures is None:  # the stock model skips the layer
            return sites.visit("residual", states)
        staying = self._staying(len(states), dict(batch.changes(Leaving, layer, owners)))
        keeps_apart = (
            staying.is_fewer
            and attend is LayerAttention.output
            and not (kind.cross or tap or states.requires_grad)
            and batch.only_drops(layer)
            and self._masks.is_causal_but_for_cuts(layer, self._own)
        )
        made: list[KeyValues] = []

        def attend_here(query: Tensor, new: KeyValues, settings: Mapping[str, Any]) -> Tensor:
            scale = settings.get("scaling") or query.shape[-1] ** -0.5
            made.append(new if kind.cross else KeyValues(*map(staying.spread_heads, new)))
            if keeps_apart:
                return self.attention(layer, query, scale, made[0], owners).among(new)
            query = staying.spread_heads(query)
            output = attend(self.attention(layer, query, scale, made[0], owners))
            if not kind.gated:
                output = sites.visit_heads(output, decoder.head_width)
            return staying.pick(output)

        def visit(site: Site, values: Tensor) -> Tensor:
            return staying.pick(sites.visit(site, staying.spread(values)))

        with ExitStack() as changed:
            gated_heads = decoder.heads if kind.gated else None
            changed.enter_context(hooked(decoder.layers[layer], sites.in_use, visit, gated_heads))
            if kind.linear:
                mix = partial(batch.recurrence.mix, layer, places, owners.indices, self._store)
                changed.enter_context(decoder.mixers[layer].mixing_by(decoder.unwatched(mix)))
            output = decoder.run_layer(
                layer,
                staying.pick(states),
                staying.pick_rotary(self._rotary[layer]),
                attend_here,
                **self._arguments(layer, staying, lent),
            )
        output = sites.visit("residual", staying.spread(output))
        lent = decoder.side.lent_after(layer, lent, made[0] if made else None)
        return torch.cat([output, lent.to(output.device)], dim=-1) if lent.shape[2] else output

    def _arguments(self, layer: int, staying: Staying, lent: Tensor) -> Mapping[str, Any]:
        """The stock layer's further keywords."""
        decoder, pictures = self.batch.decoder, self.batch.cross
        if decoder.kinds[layer].cross and pictures:
            return pictures.arguments(staying.pick(self.rows.places.at), len(lent))
        own_input = None if self._by_layer is None else staying.pick(self._by_layer[:, :, layer])
        return decoder.side.arguments(
            layer, own_input, staying.pick(lent) if lent.shape[2] else lent
        )

    def _staying(self, n_entries: int, drops: dict[int, Sequence[Leaving]]) -> Staying:
        """Layer after layer drops the same rows."""
        if self._latest_staying[0] != (n_entries, drops):
            staying = Staying.of(self.rows.places, n_entries, drops)
            self._latest_staying = (n_entries, drops), staying
        return self._latest_staying[1]

    def side_by_side(
        self, layers: Sequence[int], queries: Sequence[Tensor], scale: float
    ) -> LayerAttention:
        """Unedited layers of one kind as one with all their heads, to read weights: no values."""
        first = self.attention(layers[0], queries[0], scale)
        if len(layers) == 1:
            return first
        keys = []
        for source, key_set in (self._cross if first.is_cross else self._shared).items():
            joined = torch.cat([source.read_keys(layer) for layer in layers], dim=1)
            keys.append((key_set, KeyValues(joined, joined[..., :0])))
        return replace(first, query=torch.cat(list(queries), dim=1), keys=keys)

    def attention(
        self,
        layer: int,
        query: Tensor,
        scale: float,
        new: KeyValues | None = None,
        owners: Owners | None = None,
    ) -> LayerAttention:
        """`new` are the keys that the layer has just made. Without them, only the cache is read."""
        batch, owners = self.batch, owners or self.batch.owners
        is_cross = batch.decoder.kinds[layer].cross
        if is_cross and batch.cross and new:
            batch.cross.store(layer, new)
        shared = self._cross if is_cross else self._shared
        keys = [(key_set, source.read(layer)) for source, key_set in shared.items()]
        if new and not is_cross:
            keys.append((self._own, batch.cache.write(layer, new) if self._store else new))
        return LayerAttention(
            layer,
            is_cross,
            query,
            scale,
            self.rows.places,
            keys,
            self._masks,
            owners,
            dict(batch.changes(Reweighing, layer, owners)),
            batch.known_edges,
            may_see_nothing=is_cross or batch.cuts.may_blind(layer),
            working_bytes=batch.decoder.budget.working,
        )
