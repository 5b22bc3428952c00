"""Which keys the rows of a pass see, segment by segment: order, windows, padding and cuts."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flowbench.engine.attention import ALL, Mask
from flowbench.engine.batch import Batch
from flowbench.engine.cache import SharedKeys
from flowbench.engine.rows import PADDING, Places, Rows

Table = TypeVar("Table", Tensor, NDArray[np.int64])


@dataclass(frozen=True, eq=False)
class KeySet:
    """What the masks need to know of a segment's keys."""

    branches: slice
    places: Places
    start: int
    stop: int
    """All of its keys stand at the positions `start` to `stop`."""
    padded: bool
    precedes_rows: bool
    """Whether order alone hides none of them from any row."""
    ends_in_rows: bool = False
    """Whether its last keys are the rows' own."""

    @classmethod
    def shared(cls, keys: SharedKeys, rows: Rows) -> "KeySet":
        first_rows = _of_branches(rows.host_at, keys.branches).min(axis=1)
        precedes = bool((keys.stops <= first_rows).all())
        stop = int(keys.stops.max())
        return cls(keys.branches, Places.of(keys.at), keys.start, stop, keys.padded, precedes)

    @classmethod
    def own(cls, rows: Rows, at: Tensor, start: int, padded: bool) -> "KeySet":
        """The keys at the positions `at`, which end in those of the rows."""
        alone = len(rows) == 1 and not rows.n_probes
        return cls(ALL, Places.of(at, rows.n_probes), start, PADDING, padded, alone, True)


class Masks:
    """Builds a pass's masks, and keeps each for the next layers that ask for the same."""

    def __init__(self, batch: Batch, rows: Rows) -> None:
        self._batch, self._rows = batch, rows
        self._end = int(rows.host_at[rows.host_at != PADDING].max()) + 1
        self._latest: dict[Hashable, tuple[object, Mask | None]] = {}

    @property
    def looks_back(self) -> bool:
        """Whether no row sees the key of a later row."""
        return self._rows.blocks is None

    def is_causal(self, layer: int, keys: KeySet) -> bool:
        """Whether the keys are just the rows' own, and only their order hides any."""
        rows = self._rows
        plain = not rows.n_probes and self.looks_back and self._window(layer) is None
        only_rows = keys.ends_in_rows and keys.places.at.shape[1] == len(rows)
        return plain and only_rows and not self._cuts(layer, keys)

    def varies_by_row(self, layer: int, keys: KeySet) -> bool:
        """Whether the mask would have a flag for each row and key."""
        if self._batch.decoder.kinds[layer].cross or self._cuts(layer, keys):
            return True
        return self._window(layer) is not None or not keys.precedes_rows

    def mask(
        self, layer: int, keys: KeySet, rows: slice = ALL, cuts_of: Tensor | None = None
    ) -> Mask | None:
        """For some or all rows. `cuts_of` names, for each branch, the one whose cuts it takes."""
        cuts = self._cuts(layer, keys)
        if cuts and cuts_of is not None:
            return self._build(layer, keys, rows, cuts_of)
        owner = self._batch.decoder.kinds[layer], keys
        request = rows, self._batch.cuts.signature(layer) if cuts else None
        if owner not in self._latest or self._latest[owner][0] != request:
            self._latest[owner] = request, self._build(layer, keys, rows, self._batch.cuts_of)
        return self._latest[owner][1]

    def _window(self, layer: int) -> int | None:
        window = self._batch.decoder.kinds[layer].window
        return window if window is not None and window < self._end else None

    def _cuts(self, layer: int, keys: KeySet) -> tuple[int, ...]:
        return self._batch.cuts.acting(layer, keys.start, keys.stop)

    def _build(self, layer: int, keys: KeySet, index: slice, cuts_of: Tensor) -> Mask | None:
        table, all_rows = self._batch.cuts, self._rows.places
        pictures = self._batch.cross if self._batch.decoder.kinds[layer].cross else None
        rows = Places(_of_branches(all_rows.at, keys.branches)[:, index], all_rows.is_probe[index])
        if pictures:
            visible = pictures.visible(all_rows.at[:, index])
            flags = [_of_branches(visible, keys.branches)[..., : keys.places.at.shape[1]]]
        else:
            flags = self._by_position(layer, keys, rows, index)
        flags = [flag[:, None] for flag in flags]
        if numbers := self._cuts(layer, keys):
            branches = cuts_of[keys.branches]
            row_slots = table.slots(rows, branches)
            key_slots = (
                table.cross_slots(keys.places.at, branches)
                if pictures
                else table.slots(keys.places, branches)
            )
            flags += [table.spared(layer, n, branches, row_slots, key_slots) for n in numbers]
        return Mask(reduce(and_, flags)) if flags else None

    def _by_position(self, layer: int, keys: KeySet, rows: Places, index: slice) -> list[Tensor]:
        """Flags [branches or 1, rows or 1, keys], all of which a visible key must have."""
        row_at, key_at = rows.at[:, :, None], keys.places.at[:, None, :]
        flags = []
        if not keys.precedes_rows:
            is_probe = rows.is_probe[:, None]
            in_order = key_at <= row_at - is_probe.long()
            if keys.ends_in_rows and self._rows.n_probes:
                in_order = torch.where(
                    keys.places.is_probe, is_probe & (key_at == row_at), in_order
                )
            if keys.ends_in_rows and (blocks := self._rows.blocks) is not None:
                row_blocks = blocks[:, index, None]
                together = (row_blocks == blocks[:, None, :]) & (row_blocks >= 0)
                in_order[:, :, -blocks.shape[1] :] |= together
            flags.append(in_order)
        elif keys.padded:
            flags.append(key_at < PADDING)
        if (window := self._window(layer)) is not None:
            flags.append(key_at > row_at - window)
        return flags


def _of_branches(table: Table, branches: slice) -> Table:
    """A table with a first axis of 1 serves all branches."""
    return table if len(table) == 1 else table[branches]
