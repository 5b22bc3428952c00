"""Estimates with 95% intervals that treat the samples of one picture as one cluster.

An interval comes from the jackknife: the statistic is computed again without each cluster in turn.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating[Any]]
Statistic = Callable[[Floats], Floats]
"""A function of column sums, which it is given as [columns, ...]."""
Groups = Sequence[Hashable]
"""The cluster of each sample."""

FEWEST_GROUPS = 5
"""Fewer clusters say too little about their spread to give an interval."""
ENOUGH_GROUPS = 10
"""From so many clusters on, an interval that spans 0 is a finding rather than a lack of data."""
_TAIL = 0.025


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval, if it has one. The value is NaN where it is undefined."""

    value: float
    low: float | None = None
    high: float | None = None

    replicates: ClassVar[Mapping[Hashable, float] | None] = None
    """The value without each cluster, which `paired` needs. It is no field, so it is not saved."""

    def with_replicates(self, replicates: Mapping[Hashable, float] | None) -> "Estimate":
        copy = replace(self)
        object.__setattr__(copy, "replicates", replicates)
        return copy

    def within(self, least: float, most: float = np.inf) -> "Estimate":
        """The same estimate, with its interval cut to the values that are possible."""
        if self.low is None or self.high is None or not least <= self.value <= most:
            return self
        cut = Estimate(self.value, max(self.low, least), min(self.high, most))
        return cut.with_replicates(self.replicates)

    @property
    def percent(self) -> "Estimate":
        low, high = (None if end is None else 100 * end for end in (self.low, self.high))
        return Estimate(100 * self.value, low, high)


@dataclass(frozen=True)
class Difference:
    """A paired difference. `p` is below 0.05 exactly if the interval leaves out 0."""

    estimate: Estimate
    p: float | None = None


def jackknife(
    statistic: Statistic, tallies: ArrayLike, groups: Groups
) -> tuple[Floats, Floats | None]:
    """The statistic of `tallies`, [samples, columns], and the half-width of its t interval."""
    value, replicates = _leave_each_out(statistic, tallies, groups)
    return value, _half_width(replicates)


def estimate(statistic: Statistic, tallies: ArrayLike, groups: Groups) -> Estimate:
    """`jackknife` for one number. It has no interval if all clusters agree."""
    value, replicates = _leave_each_out(statistic, tallies, groups)
    by_group = dict(zip(dict.fromkeys(groups), replicates.tolist(), strict=True))
    return _around(float(value), _half_width(replicates)).with_replicates(by_group)


def means(rows: ArrayLike, groups: Groups) -> list[Estimate]:
    """The mean of each column of [samples, columns]."""
    return ratios(rows, np.ones(len(groups)), groups)


def ratios(rows: ArrayLike, denominators: ArrayLike, groups: Groups) -> list[Estimate]:
    """The sum of each column of [samples, columns], over that of one denominator a sample."""
    tallies = np.column_stack([np.asarray(denominators), np.asarray(rows, dtype=float)])
    values, halves = jackknife(lambda sums: sums[1:] / sums[0], tallies, groups)
    return [
        _around(value, None if halves is None else halves[column])
        for column, value in enumerate(values.tolist())
    ]


def mean(values: ArrayLike, groups: Groups) -> Estimate:
    """The mean of one value a sample. Of differences, this is the paired estimate."""
    return estimate(_mean_of_sums, _counted(np.ravel(values), groups), groups)


def share(values: ArrayLike, groups: Groups) -> Estimate:
    """The mean of values from 0 to 1, with the interval of `share_of`."""
    return share_of(_mean_of_sums, _counted(np.ravel(values), groups), groups)


def share_of(statistic: Statistic, tallies: ArrayLike, groups: Groups) -> Estimate:
    """`estimate` for a number from 0 to 1, such as F1 from counts of hits and misses.

    The interval is Wilson's, for as many independent samples as would give the jackknife's spread.
    It stays inside 0 to 1, and keeps a width when every sample is right.
    """
    from scipy.special import ndtri

    plain = estimate(statistic, tallies, groups)
    replicates = list((plain.replicates or {}).values())
    p, z = plain.value, -float(ndtri(_TAIL))
    if len(replicates) < FEWEST_GROUPS or not (0 <= p <= 1 and np.isfinite(replicates).all()):
        return plain
    n: float = len(replicates)  # where all clusters agree, each counts as one sample
    if plain.high is not None and 0 < p < 1:
        n = min(p * (1 - p) * (z / (plain.high - p)) ** 2, len(groups))
    centre = (p + z**2 / (2 * n)) / (1 + z**2 / n)
    half = z * math.sqrt(p * (1 - p) / n + z**2 / (4 * n**2)) / (1 + z**2 / n)
    wilson = Estimate(p, min(centre - half, p), max(centre + half, p))
    return wilson.within(0.0, 1.0).with_replicates(plain.replicates)


def paired(edited: Estimate, plain: Estimate, *, is_share: bool) -> Difference:
    """`edited` minus `plain`, which are estimates from the same clusters.

    For a mean, with one sample a cluster, this is the paired t test.
    """
    value = edited.value - plain.value
    if edited.replicates is None or plain.replicates is None:
        return Difference(Estimate(value))
    groups = list({**edited.replicates, **plain.replicates})
    replicates = [
        edited.replicates.get(group, edited.value) - plain.replicates.get(group, plain.value)
        for group in groups
    ]
    half = _half_width(np.array(replicates))
    if is_share and half == 0 and abs(value) <= 1:
        return _unanimous(value, len(groups))
    difference = _around(value, half)
    possible = difference.within(-1.0, 1.0) if is_share else difference
    return Difference(possible, p_value(difference, groups))


def p_value(difference: Estimate, groups: Groups) -> float | None:
    """The two-sided p of the t test that goes with the interval of a `mean`."""
    from scipy.special import stdtr, stdtrit

    end_towards_zero = difference.low if difference.value > 0 else difference.high
    if end_towards_zero is None or end_towards_zero == difference.value:
        return None
    freedom = len(set(groups)) - 1
    error = abs(end_towards_zero - difference.value) / -stdtrit(freedom, _TAIL)
    return float(2 * stdtr(freedom, -abs(difference.value) / error))


def verdict(
    difference: Estimate, groups: Groups
) -> Literal["holds", "fails", "inconclusive", "too few samples"]:
    """Whether a paired difference bears out the claim that it is above 0."""
    count = len(set(groups))
    if difference.low is not None and difference.high is not None and count >= FEWEST_GROUPS:
        if difference.low > 0:
            return "holds"
        if difference.high <= 0:
            return "fails"
    return "inconclusive" if count >= ENOUGH_GROUPS else "too few samples"


def _unanimous(value: float, count: int) -> Difference:
    """A difference of shares on which all of `count` clusters agree, so that it has no spread.

    Clopper and Pearson's limit bounds how many unseen clusters could disagree, and those may lie
    anywhere from -1 to 1. For a value of 1 or -1, p is that of the sign test.
    """
    unseen = 1 - _TAIL ** (1 / count)
    interval = Estimate(value, value - unseen * (1 + value), value + unseen * (1 - value))
    return Difference(interval, min(1.0, 2 * (1 + abs(value)) ** -count))


def _leave_each_out(
    statistic: Statistic, tallies: ArrayLike, groups: Groups
) -> tuple[Floats, Floats]:
    """The statistic of all samples, and [..., clusters] of all but each cluster."""
    table = np.asarray(tallies, dtype=float)
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    sums = np.zeros((len(numbers), table.shape[1]))
    np.add.at(sums, [numbers[group] for group in groups], table)
    total = sums.sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):  # 0 / 0 is NaN, which means undefined
        value = np.asarray(statistic(total))
        if len(numbers) == 1:
            return value, np.full((*value.shape, 1), np.nan)
        return value, np.asarray(statistic((total - sums).T))


def _half_width(replicates: Floats) -> Floats | None:
    """From [..., clusters]. It is exactly 0 where they differ by rounding alone."""
    from scipy.special import stdtrit  # scipy.stats takes far longer to import

    count = replicates.shape[-1]
    if count < FEWEST_GROUPS:
        return None
    with np.errstate(invalid="ignore"):
        error = np.sqrt((count - 1) * np.var(replicates, axis=-1))
        agree = np.ptp(replicates, axis=-1) <= 1e-14 * (1 + np.abs(replicates).max(axis=-1))
    return np.where(agree, 0.0, -stdtrit(count - 1, _TAIL) * error)


def _around(value: float, half: Floats | None) -> Estimate:
    if half is None or not 0 < half < np.inf or not math.isfinite(value):
        return Estimate(value)
    return Estimate(value, value - float(half), value + float(half))


def _counted(values: ArrayLike, groups: Groups) -> Floats:
    """A column of ones before the values, whose sum is the number of samples."""
    return np.column_stack([np.ones(len(groups)), np.asarray(values, dtype=float)])


def _mean_of_sums(sums: Floats) -> Floats:
    return np.asarray(sums[1] / sums[0])
