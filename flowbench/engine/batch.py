"""Branches that go through the layers together, with their edits and the keys that they have."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import TypeVar, cast

import torch
from torch import Tensor

from flowbench.engine.branch import Branch
from flowbench.engine.cache import KVCache
from flowbench.engine.changes import Change, Hiding, Leaving
from flowbench.engine.cross import CrossPictures
from flowbench.engine.cuts import CutTable
from flowbench.engine.decoder import Decoder
from flowbench.engine.devices import upload
from flowbench.engine.recurrence import Recurrence
from flowbench.engine.reweighing import Edges

Kind = TypeVar("Kind", bound=Change)


class Owners:
    """For each entry of a layer's input, the branch of the batch whose edit it takes."""

    def __init__(self, indices: Sequence[int], device: torch.device) -> None:
        self.indices, self._device = list(indices), device

    @cached_property
    def on_device(self) -> Tensor:
        return upload(self.indices, self._device)


class Batch:
    """Each branch inherits its clean rows before its entry in `starts`.

    Branches that all have one prefill and one start may give a single entry. Their number can then
    change from layer to layer. `room` is the cache's. A batch that `decodes` takes many passes.
    """

    def __init__(
        self,
        decoder: Decoder,
        branches: Sequence[Branch],
        starts: Sequence[int],
        room: int = 0,
        *,
        decodes: bool = False,
    ) -> None:
        self.decoder = decoder
        self.cuts = CutTable(decoder, branches)
        self.owners = Owners(range(len(branches)), decoder.device)
        self._changes: dict[tuple[type, int], dict[int, list[Change]]] = defaultdict(dict)
        for index, branch in enumerate(branches):
            for change in branch.edit:
                for layer in change.layers:
                    self._changes[type(change), layer].setdefault(index, []).append(change)
        self.known_edges: dict[Hashable, list[Edges]] = {}
        """Where the rules of `Reweighing` apply, for as long as the branches stay."""
        heirs = branches[: len(starts)]
        inherited = [b.spans_before(start) for b, start in zip(heirs, starts, strict=True)]
        self.cache = KVCache(inherited, decoder.device, room, absorb=decodes)
        self.recurrence = Recurrence(decoder, branches, inherited, self.cache.tail, carries=decodes)
        pictures = [branch.feed.cross for branch in heirs if branch.feed.cross]
        projected = [b.prefill.cross for b in heirs if b.prefill and b.prefill.cross]
        self.cross = CrossPictures(pictures, projected) if pictures else None

    @property
    def only_cuts(self) -> bool:
        return all(issubclass(kind, Hiding) for kind, _ in self._changes)

    def only_drops(self, layer: int) -> bool:
        return all(kind is Leaving for kind, own in self._changes if own == layer)

    def changes(
        self, kind: type[Kind], layer: int, owners: Owners
    ) -> Iterator[tuple[int, Sequence[Kind]]]:
        """Each entry that has changes of this kind in the layer, with those in their order."""
        if by_branch := self._changes.get((kind, layer)):
            for entry, branch in enumerate(owners.indices):
                if branch in by_branch:
                    yield entry, cast("list[Kind]", by_branch[branch])

    def descend(self, sources: Sequence[int]) -> None:
        """Give each branch the keys and states of another, which has the same prompt and edit."""
        self.cache.copy_tails(sources)
        self.recurrence.reorder(sources)

    def select(self, branches: Sequence[int]) -> None:
        """Keep these branches, in this order."""
        self.owners = Owners([self.owners.indices[b] for b in branches], self.decoder.device)
        self.known_edges.clear()
        self.cache.select(branches)
        self.recurrence.reorder(branches)
        if self.cross is not None:
            self.cross.select(branches)
