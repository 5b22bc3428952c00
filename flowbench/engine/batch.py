"""Branches that go through the layers together, with their cuts and the keys that they have."""

from collections.abc import Sequence

import torch

from flowbench.engine.branch import Branch
from flowbench.engine.cache import KVCache
from flowbench.engine.cross import CrossPictures
from flowbench.engine.cuts import CutTable
from flowbench.engine.decoder import Decoder
from flowbench.engine.devices import upload


class Batch:
    """Each branch inherits its clean rows before its entry in `starts`.

    Branches that all have one prefill and one start may give a single entry. Their number can then
    change from layer to layer. `room` and `absorb` are the cache's.
    """

    def __init__(
        self,
        decoder: Decoder,
        branches: Sequence[Branch],
        starts: Sequence[int],
        room: int = 0,
        *,
        absorb: bool = False,
    ) -> None:
        self.decoder = decoder
        self.cuts = CutTable(decoder, branches)
        self.cuts_of = torch.arange(len(branches), device=decoder.device)
        """For each branch that is left, its index in `cuts`."""
        owners = branches[: len(starts)]
        inherited = [b.spans_before(start) for b, start in zip(owners, starts, strict=True)]
        self.cache = KVCache(inherited, decoder.device, room, absorb=absorb)
        pictures = [branch.feed.cross for branch in owners if branch.feed.cross]
        projected = [b.prefill.cross for b in owners if b.prefill and b.prefill.cross]
        self.cross = CrossPictures(pictures, projected) if pictures else None

    def select(self, branches: Sequence[int]) -> None:
        """Keep these branches, in this order."""
        self.cuts_of = self.cuts_of[upload(branches, self.decoder.device)]
        self.cache.select(branches)
        if self.cross is not None:
            self.cross.select(branches)
