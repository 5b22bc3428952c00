"""The cuts of many branches, as tensors."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowbench.engine.branch import Branch
from flowbench.engine.changes import Hiding
from flowbench.engine.decoder import Decoder
from flowbench.engine.devices import upload
from flowbench.engine.groups import Group
from flowbench.engine.rows import PADDING, Places


class _Tables(NamedTuple):
    source: Tensor
    target: Tensor
    heads: Tensor
    idle: Tensor
    lengths: Tensor


class CutTable:
    """Its axes are [branches, cuts]. A branch with fewer cuts is padded with empty ones."""

    def __init__(self, decoder: Decoder, branches: Sequence[Branch]) -> None:
        by_branch = [[cut for cut in b.edit if isinstance(cut, Hiding)] for b in branches]
        cuts = [
            ((index, number), cut)
            for index, own in enumerate(by_branch)
            for number, cut in enumerate(own)
        ]
        shape = len(branches), max(map(len, by_branch))
        n_slots = max((len(cut.source.slots) for _, cut in cuts), default=0)
        by_head = any(cut.heads is not None for _, cut in cuts)
        source, target = np.zeros((2, *shape, n_slots), dtype=bool)
        heads = np.zeros((*shape, decoder.heads if by_head else 1), dtype=bool)
        self._acts = np.zeros((*shape, decoder.depth), dtype=bool)
        self._source_extent = np.zeros((*shape, 2), dtype=int)
        self._hides_self = np.zeros(shape, dtype=bool)
        for entry, cut in cuts:
            source[entry][: len(cut.source.slots)] = cut.source.slots
            target[entry][: len(cut.target.slots)] = cut.target.slots
            heads[entry][slice(None) if cut.heads is None else list(cut.heads)] = True
            self._acts[entry][list(cut.layers)] = True
            self._source_extent[entry] = _extent(cut.source)
            self._hides_self[entry] = (cut.source.row_slots & cut.target.row_slots).any()
        lengths = [own[0].source.length if own else 0 for own in by_branch]
        self._on_host = source, target, heads, ~self._acts, lengths
        self._device = decoder.device
        self._acting: dict[tuple[int, int], list[tuple[int, ...]]] = {}

    @cached_property
    def _tables(self) -> _Tables:
        return _Tables(*(upload(table, self._device) for table in self._on_host))

    def acting(self, layer: int, start: int, stop: int) -> tuple[int, ...]:
        """The numbers of the cuts that may hide a key at the positions `start` to `stop`."""
        if not self._acts.size:
            return ()
        if (start, stop) not in self._acting:
            first, end = self._source_extent[..., 0], self._source_extent[..., 1]
            reaches = self._acts & ((first < stop) & (end > start))[..., None]
            by_layer = np.asarray(reaches.any(axis=0)).T
            self._acting[start, stop] = [tuple(np.flatnonzero(own).tolist()) for own in by_layer]
        return self._acting[start, stop][layer]

    def signature(self, layer: int) -> bytes:
        """Equal for layers in which every branch makes the same cuts."""
        return self._acts[..., layer].tobytes()

    def may_blind(self, layer: int) -> bool:
        """Whether a row may lose sight of itself, and so perhaps of every key."""
        return bool(self._acts.size and (self._acts[..., layer] & self._hides_self).any())

    def slots(self, places: Places, branches: Tensor) -> Tensor:
        """[branches, n]: where these rows or keys have their flags in a `Group`."""
        lengths = self._tables.lengths[branches, None]
        return torch.where(places.is_probe, lengths + 1, torch.minimum(places.at, lengths))

    def cross_slots(self, keys: Places, branches: Tensor) -> Tensor:
        """The same for cross-attention keys, whose positions are their indices."""
        return self._tables.lengths[branches, None] + 2 + keys.at

    def outside(
        self, number: int, branches: Tensor, row_slots: Tensor, key_slots: Tensor
    ) -> tuple[Tensor, Tensor]:
        """What each branch's cut of this number leaves alone in any layer: the rows
        [branches, heads or 1, rows, 1], and the keys [branches, 1, 1, keys]."""
        final_slot = self._tables.source.shape[-1] - 1
        rows = self._tables.target[branches[:, None], number, row_slots.clamp(max=final_slot)]
        keys = self._tables.source[branches[:, None], number, key_slots.clamp(max=final_slot)]
        heads = self._tables.heads[branches, number]
        return ~(heads[:, :, None] & rows[:, None, :])[..., None], ~keys[:, None, None, :]

    def idle(self, layer: int, number: int, branches: Tensor) -> Tensor:
        """[branches, 1, 1, 1]: whether the branch's cut of this number skips the layer."""
        return self._tables.idle[:, number, layer, None, None, None][branches]


def _extent(group: Group) -> tuple[int, int]:
    """From the first position that the group can hold to the one after its last."""
    if len(group.cross):
        return 0, PADDING
    positions = group.positions.tolist()
    if group.answer or group.last:
        return min([*positions[:1], group.length - 1]), PADDING
    return (positions[0], positions[-1] + 1) if positions else (0, 0)
