"""The edits that the engine makes, each for one prompt, with its groups and layers spelt out."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from flowbench.engine.groups import Group

if TYPE_CHECKING:
    from torch import Tensor

Site = Literal["residual", "attention", "mlp", "head", "weights"]
BlockStart = Callable[[int], int]
"""From a row to the first of the rows that see it both ways."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Change(ABC):
    """All that replay and planning ask of an edit."""

    layers: tuple[int, ...]
    """Those in which it changes anything."""
    heads: tuple[int, ...] | None = None
    """None is all."""

    @property
    @abstractmethod
    def groups(self) -> tuple[Group, ...]: ...

    @abstractmethod
    def first_row(self, block_start: BlockStart) -> int | None:
        """The first row, other than *last*, that it can change. Answer rows count."""

    @abstractmethod
    def key(self, layer: int) -> Hashable:
        """Equal for changes that do the same in this layer."""

    @property
    def singles_out_last(self) -> bool:
        """Whether it treats a row differently while that row is last."""
        return any(group.singles_out_last for group in self.groups)


@dataclass(frozen=True, eq=False, kw_only=True)
class EdgeChange(Change):
    """A change to the attention that the target's rows give the source's keys."""

    source: Group
    target: Group

    @property
    def groups(self) -> tuple[Group, ...]:
        return self.source, self.target

    def first_row(self, block_start: BlockStart) -> int | None:
        keys = self.source.positions
        if len(self.source.cross):
            return _first_member(self.target, 0)
        if len(keys):
            return _first_member(self.target, block_start(int(keys[0])))
        return _first_member(self.target, self.source.length) if self.source.answer else None

    def key(self, layer: int) -> Hashable:
        return type(self), self.source.key, self.target.key, self.heads


class Hiding(EdgeChange):
    """The rows do not see the keys."""


class Leaving(Hiding):
    """The source's rows are hidden from all others, so they need not be computed."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Reweighing(EdgeChange):
    """A rule maps the scores, or the weights, [heads, rows, source keys] to new ones."""

    rule: Callable[..., Any]
    after_softmax: bool
    labels: NDArray[Any] | None = None
    """[the source's keys in the prompt]: the rule's second argument."""

    def labels_of(self, count: int) -> NDArray[Any]:
        """Those of the source's first keys. Any beyond the prompt's have 0."""
        assert self.labels is not None
        return np.pad(self.labels[:count], (0, max(count - len(self.labels), 0)))

    @property
    def call(self) -> Hashable:
        """Equal for changes whose rows one call of the rule can serve."""
        # A method is a new object each time it is named, but equals the earlier ones.
        rule = self.rule if inspect.ismethod(self.rule) else id(self.rule)
        return rule, self.after_softmax, self.heads, self.labels is None or self.labels.dtype

    def key(self, layer: int) -> Hashable:
        return super().key(layer), self.call, self.labels is None or self.labels.tobytes()


@dataclass(frozen=True, eq=False)
class RowLabels:
    """Which rows of a prompt and its answer lie along an axis."""

    positions: NDArray[np.int64]
    is_last: NDArray[np.bool_]
    length: int
    """The number of tokens in that prompt."""

    @classmethod
    def of(cls, group: Group, n_tokens: int) -> RowLabels:
        """Its prompt positions; a row for each of the answer's tokens; last, once for each."""
        length = group.length
        answer = length + np.arange(n_tokens if group.answer else 0)
        last = length - 1 + np.arange(max(n_tokens, 1) if group.last else 0)
        positions = np.concatenate([group.positions, answer, last])
        return cls(positions, np.arange(len(positions)) >= len(positions) - len(last), length)

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> RowLabels:
        return RowLabels(self.positions[rows], self.is_last[rows], self.length)

    def find(self, other: RowLabels) -> NDArray[np.intp]:
        """Where each of the other's rows is here, or -1. Rows count from their prompt's end."""
        own, wanted = (2 * (rows.positions - rows.length) + rows.is_last for rows in (self, other))
        order = np.argsort(own)
        nearest = order[np.searchsorted(own, wanted, sorter=order).clip(max=len(own) - 1)]
        return np.where(own[nearest] == wanted, nearest, -1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Writing(Change):
    """`x = keep * x + value`, at a site of some rows."""

    site: Site
    rows: Group
    keep: float
    value: Tensor
    """[layers, rows or 1, heads or 1, width or 1]. Any site but a head's has one head."""
    value_of_layer: dict[int, int]
    """Each layer's index into `value`."""
    value_rows: RowLabels | None
    """The rows that `value` holds; others are left alone. None if it is the same for all."""
    value_key: Hashable
    """Equal for equal values."""
    copied: Any = None
    """The `Values` that it copies, if it does just that."""

    @property
    def groups(self) -> tuple[Group, ...]:
        return (self.rows,)

    @property
    def singles_out_last(self) -> bool:
        return self.rows.singles_out_last or (self.rows.last and self.value_rows is not None)

    def first_row(self, block_start: BlockStart) -> int | None:
        return _first_member(self.rows, 0)

    def key(self, layer: int) -> Hashable:
        return self.site, self.rows.key, self.heads, self.action(layer)

    def action(self, layer: int) -> Hashable:
        """Equal for writes that do the same, whichever rows and single heads they take."""
        return self.heads is None, self.keep, self.value_key, self.value_of_layer[layer]


@dataclass(frozen=True, eq=False)
class Location:
    """Where values are read."""

    site: Site
    rows: Group
    layers: tuple[int, ...]
    heads: tuple[int, ...] | None = None
    keys: Group | None = None
    """For attention weights."""


def _first_member(group: Group, least: int) -> int | None:
    """The group's first row from `least` on, other than last."""
    later = group.positions[group.positions >= least]
    if len(later):
        return int(later[0])
    return group.length if group.answer else None
