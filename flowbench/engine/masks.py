"""Which keys the rows of a pass see, segment by segment: order, windows, padding and cuts."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import reduce
from operator import and_

import numpy as np
import torch
from torch import Tensor

from flowbench.engine.attention import ALL, Mask
from flowbench.engine.batch import Batch, Owners
from flowbench.engine.cache import SharedKeys
from flowbench.engine.rows import PADDING, Places, Rows


@dataclass(frozen=True, eq=False)
class KeySet:
    """What the masks need to know of a segment's keys."""

    branches: slice
    places: Places
    precedes_rows: bool
    """Whether order alone hides none of them from any row."""
    ends_in_rows: bool = False
    """Whether its last keys are the rows' own."""

    @classmethod
    def shared(cls, keys: SharedKeys, rows: Places) -> "KeySet":
        at = keys.places.host_at
        final_keys = np.where(at == PADDING, -1, at).max(axis=1)
        first_rows = rows.part(keys.branches, ALL).host_at.min(axis=1)
        return cls(keys.branches, keys.places, bool((final_keys < first_rows).all()))

    @classmethod
    def own(cls, keys: Places, rows: Places) -> "KeySet":
        return cls(ALL, keys, len(rows) == 1 and not rows.n_probes, ends_in_rows=True)


@dataclass
class _Flags:
    """What the masks of some rows and keys are made of, in all layers of one kind."""

    rows: slice
    by_position: list[Tensor]
    outside_cuts: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)
    """By the cut's number, as `CutTable.outside` gives them for all the batch's branches."""


class Masks:
    """Builds a pass's masks, and keeps each for the next layers that ask for the same."""

    def __init__(self, batch: Batch, rows: Rows) -> None:
        self._batch, self._rows = batch, rows
        self._latest: dict[Hashable, tuple[object, Mask | None]] = {}
        self._flags: dict[Hashable, _Flags] = {}

    @property
    def looks_back(self) -> bool:
        """Whether no row sees the key of a later row."""
        return self._rows.blocks is None

    def is_causal(self, layer: int, keys: KeySet) -> bool:
        """Whether the keys are just the rows' own, and only their order hides any."""
        return self.is_causal_but_for_cuts(layer, keys) and not self._cuts(layer, keys)

    def is_causal_but_for_cuts(self, layer: int, keys: KeySet) -> bool:
        rows = self._rows.places
        plain = not rows.n_probes and self.looks_back and self._window(layer) is None
        return plain and keys.ends_in_rows and len(keys.places) == len(rows)

    def varies_by_row(self, layer: int, keys: KeySet) -> bool:
        """Whether the mask would have a flag for each row and key."""
        if self._batch.decoder.kinds[layer].cross or self._cuts(layer, keys):
            return True
        return self._window(layer) is not None or not keys.precedes_rows

    def mask(self, layer: int, keys: KeySet, rows: slice, owners: Owners) -> Mask | None:
        """For these rows. None if they see every key."""
        cuts = self._cuts(layer, keys)
        holder = self._batch.decoder.kinds[layer], keys
        request = rows, (self._batch.cuts.signature(layer), owners.indices) if cuts else None
        if holder not in self._latest or self._latest[holder][0] != request:
            self._latest[holder] = request, self._build(layer, keys, rows, owners)
        return self._latest[holder][1]

    def _window(self, layer: int) -> int | None:
        window = self._batch.decoder.kinds[layer].window
        return window if window is not None and window < self._rows.places.extent[1] else None

    def _cuts(self, layer: int, keys: KeySet) -> tuple[int, ...]:
        return self._batch.cuts.acting(layer, *keys.places.extent)

    def _build(self, layer: int, keys: KeySet, index: slice, owners: Owners) -> Mask | None:
        holder = self._batch.decoder.kinds[layer], keys
        if holder not in self._flags or self._flags[holder].rows != index:
            self._flags[holder] = _Flags(index, self._without_cuts(layer, keys, index))
        known = self._flags[holder]
        flags = list(known.by_position)
        for number in self._cuts(layer, keys):
            if number not in known.outside_cuts:
                known.outside_cuts[number] = self._outside_cut(layer, number, keys, index)
            other_rows, other_keys = known.outside_cuts[number]
            branches = owners.on_device[keys.branches]
            if owners is not self._batch.owners:
                other_rows, other_keys = other_rows[branches], other_keys[branches]
            flags.append(other_rows | self._batch.cuts.idle(layer, number, branches) | other_keys)
        return Mask(reduce(and_, flags)) if flags else None

    def _without_cuts(self, layer: int, keys: KeySet, index: slice) -> list[Tensor]:
        if self._batch.cross and self._batch.decoder.kinds[layer].cross:
            visible = self._batch.cross.visible(self._rows.places.at[:, index])
            visible = visible[keys.branches] if len(visible) > 1 else visible
            return [visible[:, None, :, : len(keys.places)]]
        rows = self._rows.places.part(keys.branches, index)
        return [flag[:, None] for flag in self._by_position(layer, keys, rows, index)]

    def _outside_cut(
        self, layer: int, number: int, keys: KeySet, index: slice
    ) -> tuple[Tensor, Tensor]:
        table, branches = self._batch.cuts, self._batch.owners.on_device[keys.branches]
        key_slots = table.cross_slots if self._batch.decoder.kinds[layer].cross else table.slots
        row_slots = table.slots(self._rows.places.part(keys.branches, index), branches)
        return table.outside(number, branches, row_slots, key_slots(keys.places, branches))

    def _by_position(self, layer: int, keys: KeySet, rows: Places, index: slice) -> list[Tensor]:
        """Flags [branches or 1, rows or 1, keys], all of which a visible key must have."""
        row_at, key_at = rows.at[:, :, None], keys.places.at[:, None, :]
        flags = []
        if not keys.precedes_rows:
            is_probe = rows.is_probe[:, None]
            in_order = key_at <= row_at - is_probe.long()
            if keys.places.n_probes:
                # Probe rows and their keys both come last, in one order. Several may share a place.
                rows_back = torch.arange(-len(self._rows), 0, device=row_at.device)[index, None]
                keys_back = torch.arange(-len(keys.places), 0, device=row_at.device)
                itself = rows_back == keys_back
                in_order = torch.where(keys.places.is_probe, itself, in_order)
            is_global = self._batch.decoder.kinds[layer].window is None
            blocks = None if is_global and self._rows.blocks_in_windows_only else self._rows.blocks
            if keys.ends_in_rows and blocks is not None:
                row_blocks, among_rows = blocks[:, index, None], in_order[:, :, -blocks.shape[1] :]
                together = (row_blocks == blocks[:, None, :]) & (row_blocks >= 0)
                if (ranks := self._rows.ranks) is None:
                    among_rows |= together
                else:
                    by_rank = ranks[:, None, :] <= ranks[:, index, None]
                    among_rows.copy_(torch.where(together, by_rank, among_rows))
            flags.append(in_order)
        elif keys.places.padded:
            flags.append(key_at < PADDING)
        if (window := self._window(layer)) is not None:
            flags.append(key_at > row_at - window)
        return flags
