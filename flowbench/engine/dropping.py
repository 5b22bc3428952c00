"""Spares a layer its work on the rows that have left the sequence."""

from collections.abc import Mapping, Sequence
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

    def __init__(self, index: Tensor | None = None, n_rows: int = 0, *, is_fewer: bool = False):
        self._index, self._n_rows = index, n_rows
        self.is_fewer = is_fewer
        """Whether some rows have left, and the final one has not."""
        self._branches = None if index is None else torch.arange(len(index), device=index.device)
        self._rotary: tuple[object, tuple[Tensor, ...]] = None, ()

    @classmethod
    def of(cls, rows: Places, n_branches: int, drops: Mapping[int, Sequence[Leaving]]) -> Self:
        gone = np.zeros((n_branches, len(rows)), dtype=bool)
        for branch, changes in drops.items():
            for change in changes:
                gone[branch, rows.members(branch, change.source)] = True
        count = max(1, int((~gone).sum(axis=1).max()))
        if count == len(rows):
            return cls()
        index = np.argsort(gone, axis=1, kind="stable")[:, :count]
        return cls(upload(index, rows.at.device), len(rows), is_fewer=not gone[:, -1].any())

    def pick(self, tensor: Tensor) -> Tensor:
        """From [branches or 1, rows, ...] to the rows that stay."""
        if self._index is None:
            return tensor
        return tensor.expand(len(self._index), *tensor.shape[1:])[self._places(tensor)]

    def pick_rotary(self, tables: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """`pick` for tables [..., branches or 1, rows, width], which most layers share."""
        if self._index is None:
            return tables
        if self._rotary[0] is not tables:
            picked = (self.pick(table.movedim((-3, -2), (0, 1))) for table in tables)
            self._rotary = tables, tuple(table.movedim((0, 1), (-3, -2)) for table in picked)
        return self._rotary[1]

    def spread(self, tensor: Tensor) -> Tensor:
        """The other way, with zeros in the rows that have left."""
        if self._index is None:
            return tensor
        whole = tensor.new_zeros(len(tensor), self._n_rows, *tensor.shape[2:])
        return whole.index_put_(self._places(tensor), tensor)

    def spread_heads(self, tensor: Tensor) -> Tensor:
        """`spread` for [branches, heads, rows, width]."""
        if self._index is None:
            return tensor
        return self.spread(tensor.transpose(1, 2)).transpose(1, 2)

    def _places(self, tensor: Tensor) -> tuple[Tensor, Tensor]:
        assert self._index is not None and self._branches is not None
        return self._branches[:, None].to(tensor.device), self._index.to(tensor.device)
