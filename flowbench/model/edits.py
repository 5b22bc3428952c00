"""The edits that a user describes. A trace works out what they mean for its prompt."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from flowbench.engine.changes import Change, Site
from flowbench.engine.groups import Group, indices
from flowbench.errors import UsageError

if TYPE_CHECKING:
    from flowbench.model.trace import Trace
    from flowbench.model.values import Values

Numbers = int | str | Collection[int] | None
"""Layers or heads: one, some, a range such as "10..29" with both its ends, or None for all."""


def parse_range(text: str) -> tuple[int, int]:
    """The two ends of `FIRST..LAST`. Raises ValueError, so that it can check a plugin's option."""
    if not (ends := re.fullmatch(r"\s*(-?\d+)\s*\.\.\s*(-?\d+)\s*", text)):
        raise ValueError(f"a range is FIRST..LAST, such as 10..29, not {text!r}")
    return int(ends[1]), int(ends[2])


def numbers(chosen: Numbers, count: int, what: str) -> tuple[int, ...]:
    """Layers or heads, in the order given. Negative ones count from the end."""
    if chosen is None:
        return tuple(range(count))
    if isinstance(chosen, str):
        try:
            first, last = indices(parse_range(chosen), count, what).tolist()
        except ValueError as error:
            raise UsageError(f"Wrong {what}s: {error}.") from None
        if first > last:
            raise UsageError(f"The {what}s {chosen} run backwards.")
        return tuple(range(first, last + 1))
    if isinstance(chosen, range) and (chosen.stop - chosen.start) * chosen.step < 0:
        raise UsageError(f"The {what}s {chosen} run backwards.")
    if isinstance(chosen, range) and chosen:
        if min(chosen) < 0 <= max(chosen):
            raise UsageError(f"The {what}s {chosen} would wrap around the end. Start them at 0.")
        chosen = [number for number in chosen if number < count] or chosen  # as a slice would
    given: Any = chosen
    return tuple(dict.fromkeys(indices(given, count, what).tolist()))


@dataclass(frozen=True, eq=False)
class Cut:
    """Target rows give no attention to source keys, and the softmax renormalises over the rest."""

    source: Group | str
    target: Group | str
    layers: Numbers = None
    heads: Numbers = None


@dataclass(frozen=True, eq=False)
class Reweigh:
    """A rule changes the scores that target rows give source keys, or else their weights.

    It maps a float32 torch tensor [heads, rows, source keys] to one of that shape, and must treat
    each row by itself. A hidden key keeps its score of -inf, or its weight of 0. Samples that
    share one rule object are served by one call, with their rows together.
    """

    source: Group | str
    target: Group | str
    rule: Callable[..., Any]
    layers: Numbers = None
    heads: Numbers = None
    after_softmax: bool = False
    """Whether the rule gets the weights. They are not normalised again."""
    labels: ArrayLike | None = None
    """A number for each source key in the prompt, in order; later keys have 0. The rule then gets
    those too, as a tensor [rows, source keys], so that one rule can serve all samples."""


@dataclass(frozen=True, eq=False)
class Drop:
    """Some of the prompt's rows leave the sequence from a layer on. The rest keep their places."""

    rows: Group | str
    from_layer: int = 0


@dataclass(frozen=True, eq=False)
class At:
    """A site of some rows in some layers, to read or to write."""

    site: Site
    """The layer's output, "residual"; that of its "attention" or its "mlp"; that of each "head",
    before the output projection; or each head's attention "weights", which can only be read."""
    rows: Group | str = "all"
    layers: Numbers = None
    heads: Numbers = None
    keys: Group | str | None = None
    """Whose weights are read. By default the patches'."""

    def set(self, value: ArrayLike | Values | Trace) -> Write:
        """Put a value here, or what another trace has here."""
        return Write(self, 0.0, _given(value))

    def add(self, value: ArrayLike | Values | Trace) -> Write:
        """Add a value to what is here."""
        return Write(self, 1.0, _given(value))

    def scale(self, factor: float) -> Write:
        """Multiply what is here. 0 ablates it."""
        return Write(self, factor)


@dataclass(frozen=True, eq=False)
class Write:
    """`x = keep * x + value`. `At.set`, `At.add` and `At.scale` make the usual ones."""

    at: At
    keep: float = 0.0
    value: ArrayLike | Values | Trace | None = None
    """A number or a vector, for every row; an array that broadcasts to the shape that `Trace.read`
    gives here; `Values` that were read, which apply to the rows that they hold; or a trace."""


def _given(value: ArrayLike | Values | Trace | None) -> ArrayLike | Values | Trace:
    if value is None:
        raise UsageError("The value to be written is None. To ablate, use `at.scale(0)`.")
    return value


AnyEdit = Cut | Reweigh | Drop | Write | Change
Edit = Sequence[AnyEdit]
"""Edits that are made together, in this order. None at all is the plain model."""
