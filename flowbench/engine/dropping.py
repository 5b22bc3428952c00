"""Spares a layer its work on the rows that have left the sequence."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from flowbench.engine.changes import Leaving
from flowbench.engine.devices import upload
from flowbench.engine.rows import Places


class Staying:
    """The rows that a stock layer is given. Attention and edits still count all rows' places.

    A branch that drops fewer rows than another decides their number, so some that have left may be
    computed all the same. No other row sees them.
    """

    def __init__(self, index: Tensor | None = None, n_rows: int = 0) -> None:
        self._index, self._n_rows = index, n_rows

    @classmethod
    def of(
        cls, rows: Places, n_branches: int, drops: Iterable[tuple[int, Sequence[Leaving]]]
    ) -> Self:
        if not (by_branch := dict(drops)):
            return cls()
        gone = np.zeros((n_branches, len(rows)), dtype=bool)
        for branch, changes in by_branch.items():
            for change in changes:
                gone[branch, rows.members(branch, change.source)] = True
        count = max(1, int((~gone).sum(axis=1).max()))
        if count == len(rows):
            return cls()
        index = np.argsort(gone, axis=1, kind="stable")[:, :count]
        return cls(upload(index, rows.at.device), len(rows))

    def pick(self, tensor: Tensor) -> Tensor:
        """From [branches or 1, rows, ...] to the rows that stay."""
        if self._index is None:
            return tensor
        return tensor.expand(len(self._index), *tensor.shape[1:])[self._places(tensor)]

    def pick_rotary(self, table: Tensor) -> Tensor:
        """`pick` for [..., branches or 1, rows, width]."""
        if self._index is None:
            return table
        return self.pick(table.movedim((-3, -2), (0, 1))).movedim((0, 1), (-3, -2))

    def spread(self, tensor: Tensor) -> Tensor:
        """The other way, with zeros in the rows that have left."""
        if self._index is None:
            return tensor
        whole = tensor.new_zeros(len(tensor), self._n_rows, *tensor.shape[2:])
        return whole.index_put(self._places(tensor), tensor)

    def spread_heads(self, tensor: Tensor) -> Tensor:
        """`spread` for [branches, heads, rows, width]."""
        if self._index is None:
            return tensor
        return self.spread(tensor.transpose(1, 2)).transpose(1, 2)

    def _places(self, tensor: Tensor) -> tuple[Tensor, Tensor]:
        assert self._index is not None
        branches = torch.arange(len(self._index), device=tensor.device)[:, None]
        return branches, self._index.to(tensor.device)
