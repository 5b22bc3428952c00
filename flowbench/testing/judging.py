"""Whether the engine's numbers are as near the truth as stock transformers' are, in any dtype."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowbench.testing.literal import Literal
from flowbench.testing.yardstick import FusedLiteral, WideLiteral

Floats = NDArray[np.floating[Any]]
EXACT = 5e-4
"""In any token's log-probability. Within it, float32 needs no further judging."""
ALLOWANCE = 3
"""Times stock transformers' own error."""
LEAST_EFFECT = 1e-2
"""In log-probability. Edits with less effect would agree for nothing."""


class Verdict(NamedTuple):
    passed: bool
    detail: str

    def __and__(self, other: "Verdict") -> "Verdict":
        return Verdict(self.passed and other.passed, f"{self.detail}; {other.detail}")


def judge(
    ours: Floats,
    stock: Callable[[type[Literal]], Floats],
    dtype: str,
    *,
    edited: bool = False,
    exact: float = EXACT,
) -> Verdict:
    """Compare [cases, values] with what `stock` computes on a kind of `Literal`.

    With `edited`, the first case is the plain model and the others are edits of it.
    """
    truth = peer = stock(Literal if dtype == "float32" else WideLiteral)
    error = float(np.abs(ours - truth).max())
    if dtype == "float32" and error <= exact:
        verdict = Verdict(True, f"error {error:.1e}")
    else:
        truth, peer = stock(WideLiteral) if dtype == "float32" else truth, stock(FusedLiteral)
        error, own_error = (float(_rms(side - truth).max()) for side in (ours, peer))
        detail = f"error {error:.1e}, stock's {own_error:.1e}"
        verdict = Verdict(error <= ALLOWANCE * own_error, detail)
    if not edited:
        return verdict
    return verdict & _effects(*(side[1:] - side[0] for side in (ours, peer, truth)))


def _effects(ours: Floats, peer: Floats, truth: Floats) -> Verdict:
    """Each edit's change from the plain model. An ignored one may hide within the rounding error.

    So it must be of about the size of the true one and, where stock transformers' own change shows
    through its rounding, go the same way.
    """
    size = np.maximum(_rms(truth), 1e-12)
    along, peer_along = ((side * truth).mean(axis=1) / size**2 for side in (ours, peer))
    too_small = _rms(ours) < np.minimum(size, _rms(peer)) / 4
    astray = (along < 0.5) & (peer_along > 0.75) & (_rms(peer - truth) < size)
    if (failing := (too_small | astray) & (size > EXACT)).any():
        return Verdict(False, f"an edit has {along[failing].min():z.0%} of its effect")
    largest = float(np.abs(truth).max())
    return Verdict(largest > LEAST_EFFECT, f"effect {largest:.2g}")


def _rms(values: Floats) -> Floats:
    return np.asarray(np.sqrt(np.mean(np.square(values, dtype=float), axis=1)))
