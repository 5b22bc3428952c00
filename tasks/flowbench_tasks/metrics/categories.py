"""Metrics of a benchmark that has subsets or other categories."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowbench import Estimate, Record, statistics

Metrics = dict[str, Estimate]


def by_category(
    records: Sequence[Record], metrics: Callable[[Sequence[Record]], Metrics]
) -> Metrics:
    """The metrics of all samples, then as "category/metric" those of each, if there are several."""
    results = metrics(records)
    categories = dict.fromkeys(record.category for record in records if record.category)
    for category in categories if len(categories) > 1 else ():
        members = [record for record in records if record.category == category]
        results |= {f"{category}/{name}": value for name, value in metrics(members).items()}
    return results


def mean_of_ratios(
    records: Sequence[Record], numerators: ArrayLike, denominators: ArrayLike = 1
) -> Estimate:
    """The ratio of the two sums in each category, averaged over the categories.

    It is NaN if one of them is 0 / 0, as is the precision of a model that never says yes.
    """
    groups = [record.group for record in records]
    _, category = np.unique([record.category or "" for record in records], return_inverse=True)
    is_member = np.eye(category.max() + 1)[category]  # [samples, categories]
    columns = [is_member * np.reshape(values, (-1, 1)) for values in (numerators, denominators, 1)]

    def average(sums: Any) -> Any:
        numerator, denominator, count = np.split(sums, 3)
        with np.errstate(invalid="ignore"):
            ratios = np.where(count > 0, numerator / denominator, 0)
            return ratios.sum(axis=0) / (count > 0).sum(axis=0)

    return statistics.share_of(average, np.hstack(columns), groups)
