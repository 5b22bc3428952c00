"""Estimates with 95% intervals that treat the samples of one picture as one cluster."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating[Any]]
Groups = Sequence[Hashable]
FEWEST_GROUPS = 5


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval. One cluster gives no interval."""

    value: float
    low: float | None = None
    high: float | None = None

    def within(self, least: float, most: float = np.inf) -> "Estimate":
        """With the interval cut to the values that are possible."""
        if self.low is None or self.high is None:
            return self
        return Estimate(self.value, max(self.low, least), min(self.high, most))

    @property
    def percent(self) -> "Estimate":
        low, high = (None if end is None else 100 * end for end in (self.low, self.high))
        return Estimate(100 * self.value, low, high)


def jackknife(
    statistic: Callable[[Floats], Floats], tallies: ArrayLike, groups: Groups
) -> tuple[Floats, Floats | None]:
    """A function of column sums, and the half-width of its leave-one-cluster-out t interval.

    `tallies` is [samples, columns]. `statistic` is given sums as [columns, ...].
    """
    from scipy.stats import t

    table = np.asarray(tallies, dtype=float)
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    count = len(numbers)
    sums = np.zeros((count, table.shape[1]))
    np.add.at(sums, [numbers[group] for group in groups], table)
    total = sums.sum(axis=0)
    value = np.asarray(statistic(total))
    if count < 2:
        return value, None
    error = np.sqrt((count - 1) * np.var(statistic((total - sums).T), axis=-1))
    return value, t.ppf(0.975, count - 1) * error


def estimate(
    statistic: Callable[[Floats], Floats],
    tallies: ArrayLike,
    groups: Groups,
) -> Estimate:
    """`jackknife` for one number, such as F1 from counts of hits and misses."""
    value, half = jackknife(statistic, tallies, groups)
    if half is None or not np.isfinite(half):
        return Estimate(float(value))
    return Estimate(float(value), float(value - half), float(value + half))


def means(rows: ArrayLike, groups: Groups) -> list[Estimate]:
    """The mean of each column of [samples, columns]."""
    tallies = np.column_stack([np.ones(len(groups)), np.asarray(rows, dtype=float)])
    values, halves = jackknife(lambda sums: sums[1:] / sums[0], tallies, groups)
    if halves is None:
        return [Estimate(value) for value in values.tolist()]
    pairs = zip(values.tolist(), halves.tolist(), strict=True)
    return [Estimate(value, value - half, value + half) for value, half in pairs]


def mean(values: ArrayLike, groups: Groups) -> Estimate:
    """The mean of one value a sample. Of differences, this is the paired estimate."""
    return means(np.reshape(values, (-1, 1)), groups)[0]


def share(values: ArrayLike, groups: Groups) -> Estimate:
    """The mean of values from 0 to 1, with Wilson's interval at the clusters' effective size.

    It stays inside 0 to 1, and keeps a width when every sample is right.
    """
    from scipy.stats import norm

    plain = mean(values, groups)
    if plain.high is None:
        return plain
    p, z = plain.value, float(norm.ppf(0.975))
    variance = ((plain.high - p) / z) ** 2
    n = min(p * (1 - p) / variance, len(groups)) if variance > 1e-20 else len(set(groups))
    centre = (p + z**2 / (2 * n)) / (1 + z**2 / n)
    half = z * (p * (1 - p) / n + z**2 / (4 * n**2)) ** 0.5 / (1 + z**2 / n)
    return Estimate(p, max(min(centre - half, p), 0.0), min(max(centre + half, p), 1.0))


def p_value(difference: Estimate, groups: Groups) -> float | None:
    """Two-sided, of the t test that goes with the interval of a `mean`."""
    from scipy.stats import t

    if difference.high is None:
        return None
    if difference.high == difference.value:  # every cluster agrees, so only its sign is evidence
        return 1.0 if difference.value == 0 else 0.5 ** (len(set(groups)) - 1)
    freedom = len(set(groups)) - 1
    error = (difference.high - difference.value) / t.ppf(0.975, freedom)
    return float(2 * t.sf(abs(difference.value) / error, freedom))


def verdict(difference: Estimate, groups: Groups) -> Literal["holds", "fails", "too few samples"]:
    """Whether a paired difference bears out the claim that it is above 0."""
    if difference.low is None or difference.high is None or len(set(groups)) < FEWEST_GROUPS:
        return "too few samples"
    if difference.low > 0:
        return "holds"
    return "fails" if difference.high <= 0 else "too few samples"
