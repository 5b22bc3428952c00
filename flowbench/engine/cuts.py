"""The cuts of many branches, as tensors."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from flowbench.engine.context import Branch
from flowbench.engine.decoder import Decoder
from flowbench.engine.edits import Cut


def acts(cut: Cut, layer: int, decoder: Decoder) -> bool:
    """Whether the cut has anything to remove in this layer."""
    if cut.layers is not None and layer not in cut.layers:
        return False
    own = cut.source.length + 2
    keys = cut.source.slots[own:] if decoder.kinds[layer].cross else cut.source.slots[:own]
    return bool(keys.any() and cut.target.slots[:own].any())


class CutTable:
    """Axes are [branches, cuts]; a branch with fewer cuts is padded with empty ones."""

    def __init__(self, decoder: Decoder, branches: Sequence[Branch]) -> None:
        cuts = [(b, c, cut) for b, one in enumerate(branches) for c, cut in enumerate(one.edit)]
        shape = len(branches), max(len(branch.edit) for branch in branches)
        n_slots = max((len(cut.source.slots) for *_, cut in cuts), default=0)
        by_head = any(cut.heads is not None for *_, cut in cuts)
        source, target = np.zeros((2, *shape, n_slots), dtype=bool)
        heads = np.zeros((*shape, decoder.heads if by_head else 1), dtype=bool)
        self.active = np.zeros((decoder.depth, *shape), dtype=bool)
        for b, c, cut in cuts:
            source[b, c, : len(cut.source.slots)] = cut.source.slots
            target[b, c, : len(cut.target.slots)] = cut.target.slots
            heads[b, c, slice(None) if cut.heads is None else list(cut.heads)] = True
            self.active[:, b, c] = [acts(cut, layer, decoder) for layer in range(decoder.depth)]
        self._source, self._target, self._heads, self._active = (
            torch.from_numpy(table).to(decoder.device)
            for table in (source, target, heads, self.active)
        )

    def apply(
        self, visible: Tensor, layer: int, which: Tensor, row_slots: Tensor, key_slots: Tensor
    ) -> Tensor:
        """Take the cuts of the branches `which` out of `visible`: [branches, heads, rows, keys]."""
        top = self._source.shape[-1] - 1
        for c in np.flatnonzero(self.active[layer].any(axis=0)).tolist():
            rows = self._target[which[:, None], c, row_slots.clamp(0, top)]
            keys = self._source[which[:, None], c, key_slots.clamp(0, top)]
            heads = self._heads[which, c] & self._active[layer, which, c, None]
            cut_rows = heads[:, :, None] & rows[:, None, :]
            visible = visible & ~(cut_rows[..., None] & keys[:, None, None, :])
        return visible
