"""Groups of tokens, and cuts of the attention between them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, eq=False)
class Group:
    """A set of tokens of one prompt and its answer. Combine groups with `|`, `&` and `-`.

    The row that predicts the token being scored is *last* and nothing else. Once the answer has
    grown past it, it is what its position says.
    """

    slots: NDArray[np.bool_]
    """A flag for each prompt position; for the answer; for last; for each cross-attention key."""
    length: int
    """The number of tokens in the prompt."""

    @classmethod
    def of(
        cls,
        length: int,
        n_cross: int = 0,
        *,
        positions: ArrayLike = (),
        answer: bool = False,
        last: bool = False,
        cross: ArrayLike = (),
    ) -> Self:
        slots = np.zeros(length + 2 + n_cross, dtype=bool)
        slots[:length][np.asarray(positions, dtype=int)] = True
        slots[length : length + 2] = answer, last
        slots[length + 2 :][np.asarray(cross, dtype=int)] = True
        return cls(slots, length)

    @property
    def row_slots(self) -> NDArray[np.bool_]:
        """The flags without those of the cross-attention keys."""
        return self.slots[: self.length + 2]

    @property
    def positions(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.slots[: self.length])

    @property
    def answer(self) -> bool:
        return bool(self.slots[self.length])

    @property
    def last(self) -> bool:
        return bool(self.slots[self.length + 1])

    @property
    def cross(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.slots[self.length + 2 :])

    def __or__(self, other: "Group") -> "Group":
        return Group(self.slots | other.slots, self.length)

    def __and__(self, other: "Group") -> "Group":
        return Group(self.slots & other.slots, self.length)

    def __sub__(self, other: "Group") -> "Group":
        return Group(self.slots & ~other.slots, self.length)


@dataclass(frozen=True, eq=False)
class Cut:
    """Target rows give no attention to source keys, and the softmax renormalises over the rest."""

    source: Group
    target: Group
    layers: Collection[int] | None = None
    """The layers in which it holds, or None for all. `heads` likewise."""
    heads: Collection[int] | None = None


Edit = Sequence[Cut]
"""Cuts that are made together. No cuts is the plain model."""
