"""Groups of a prompt's tokens."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flowbench.errors import UsageError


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
    prompt: Hashable = None
    """Equal for prompts with the same tokens. None fits any prompt of this length."""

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
        prompt: Hashable = None,
    ) -> Self:
        slots = np.zeros(length + 2 + n_cross, dtype=bool)
        slots[:length][indices(positions, length, "position")] = True
        slots[length : length + 2] = answer, last
        slots[length + 2 :][indices(cross, n_cross, "key")] = True
        return cls(slots, length, prompt)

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

    @property
    def singles_out_last(self) -> bool:
        """Whether a row can enter or leave the group when it stops being last."""
        return not self.last == self.answer == self.slots[self.length - 1]

    @cached_property
    def key(self) -> bytes:
        """Equal for groups with the same members."""
        return self.slots.tobytes()

    def holds(self, at: NDArray[np.int64], is_last: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Whether each of the rows at these positions is a member."""
        return self.slots[np.where(is_last, self.length + 1, np.minimum(at, self.length))]

    def require_same_prompt(self, other: "Group") -> None:
        same_tokens = None in (self.prompt, other.prompt) or self.prompt == other.prompt
        if not same_tokens or (self.length, len(self.slots)) != (other.length, len(other.slots)):
            raise UsageError(
                "This group belongs to another prompt, so it would pick the wrong rows. Take it "
                "from the trace that it is used on, or give its name."
            )

    def __or__(self, other: "Group") -> "Group":
        self.require_same_prompt(other)
        return self._with(self.slots | other.slots, other)

    def __and__(self, other: "Group") -> "Group":
        self.require_same_prompt(other)
        return self._with(self.slots & other.slots, other)

    def __sub__(self, other: "Group") -> "Group":
        self.require_same_prompt(other)
        return self._with(self.slots & ~other.slots, other)

    def _with(self, slots: NDArray[np.bool_], other: "Group") -> "Group":
        return replace(self, slots=slots, prompt=self.prompt or other.prompt)


def indices(chosen: ArrayLike, count: int, what: str) -> NDArray[np.intp]:
    """Indices into `count` things, from indices or a flag for each. Negative ones count back."""
    given = np.atleast_1d(sorted(chosen) if isinstance(chosen, set | frozenset) else chosen)
    if given.dtype == bool and given.shape == (count,):
        return np.flatnonzero(given)
    if given.size and (given.ndim > 1 or not np.issubdtype(given.dtype, np.integer)):
        raise UsageError(f"A {what} is a whole number, or one of {count} flags; not {chosen!r}.")
    given = given.astype(np.intp)
    if len(outside := given[(given < -count) | (given >= count)]):
        raise UsageError(f"There is no {what} {outside[0]}: they go from 0 to {count - 1}.")
    return np.where(given < 0, given + count, given)
