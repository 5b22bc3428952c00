"""Branches that go through the layers together, and the keys that they already have."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from flowbench.engine.attention import Keys
from flowbench.engine.context import Branch, Context
from flowbench.engine.cuts import CutTable
from flowbench.engine.decoder import Decoder
from flowbench.engine.rows import Places


class Store(NamedTuple):
    """Keys by layer, and where they stand."""

    layers: dict[int, Keys]
    places: Places


class Batch:
    """Branches, and the clean keys that they inherit: each its context's rows before `starts`.

    What they have in common is held once. Only the rest is copied, to be padded.
    """

    def __init__(self, decoder: Decoder, branches: Sequence[Branch], starts: Sequence[int]) -> None:
        self.decoder = decoder
        self.cuts = CutTable(decoder, branches)
        self.which = torch.arange(len(branches), device=decoder.device)
        self.lengths = torch.tensor([len(branch) for branch in branches], device=decoder.device)
        self.feeds = [branch.feed for branch in branches]
        contexts = [branch.context for branch in branches if branch.context is not None]
        self.inherited = _inherit(contexts, starts) if contexts else []
        self.cross = _cross_keys(contexts) if contexts else {}
        self.grown: Store | None = None

    def keep(self, survivors: Sequence[int]) -> None:
        """Drop the other branches, which have finished."""
        index = torch.tensor(survivors, device=self.decoder.device)

        def pick(tensor: Tensor) -> Tensor:
            return tensor if len(tensor) == 1 else tensor[index.to(tensor.device)]

        def pick_keys(layers: dict[int, Keys]) -> dict[int, Keys]:
            return {layer: Keys(*map(pick, keys)) for layer, keys in layers.items()}

        def pick_store(store: Store) -> Store:
            return Store(pick_keys(store.layers), Places(pick(store.places.at), store.places.last))

        self.which, self.feeds = self.which[index], [self.feeds[i] for i in survivors]
        self.inherited = [pick_store(store) for store in self.inherited]
        self.cross = pick_keys(self.cross)
        self.grown = self.grown and pick_store(self.grown)


def _inherit(contexts: Sequence[Context], starts: Sequence[int]) -> list[Store]:
    first = contexts[0]
    common: Context | None = None
    shared = [0] * len(contexts)
    if all(context is first for context in contexts):
        common, shared = first, list(starts)
    elif first.parent is not None and all(c.parent is first.parent for c in contexts):
        common = first.parent
        shared = [min(c.start, start) for c, start in zip(contexts, starts, strict=True)]
    device = first.feed.embeddings.device
    stores = []
    if common is not None and max(shared) > 0:
        layers = {layer: common.keys(layer, 0, max(shared)) for layer in common.cache}
        ends = shared if len(set(shared)) > 1 else shared[:1]
        stores.append(Store(layers, _places([range(end) for end in ends], device)))
    rest = [range(*bounds) for bounds in zip(shared, starts, strict=True)]
    if any(rest):
        pairs = list(zip(contexts, rest, strict=True))
        layers = {
            layer: _padded([c.keys(layer, rows.start, rows.stop) for c, rows in pairs])
            for layer in first.cache
        }
        stores.append(Store(layers, _places(rest, device)))
    return stores


def _cross_keys(contexts: Sequence[Context]) -> dict[int, Keys]:
    first = contexts[0].cross
    if all(context.cross is first for context in contexts):
        return first
    return {layer: _padded([context.cross[layer] for context in contexts]) for layer in first}


def _places(ranges: Sequence[range], device: torch.device) -> Places:
    at = [torch.arange(rows.start, rows.stop) for rows in ranges]
    return Places.plain(pad_sequence(at, batch_first=True, padding_value=-1).to(device))


def _padded(branches: Sequence[Keys]) -> Keys:
    def pad(tensors: Sequence[Tensor]) -> Tensor:
        _, heads, _, width = tensors[0].shape
        whole = tensors[0].new_zeros(len(tensors), heads, max(t.shape[2] for t in tensors), width)
        for target, tensor in zip(whole, tensors, strict=True):
            target[:, : tensor.shape[2]] = tensor[0]
        return whole

    return Keys(pad([keys.keys for keys in branches]), pad([keys.values for keys in branches]))
