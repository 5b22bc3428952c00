"""Ways to sum up samples that several benchmarks share."""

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
    found = metrics(records)
    categories = dict.fromkeys(record.category for record in records if record.category)
    for category in categories if len(categories) > 1 else ():
        own = metrics([record for record in records if record.category == category])
        found |= {f"{category}/{name}": value for name, value in own.items()}
    return found


def mean_of_ratios(records: Sequence[Record], above: ArrayLike, below: ArrayLike) -> Estimate:
    """sum(above) / sum(below) in each category, averaged over the categories. 0 / 0 is 0."""
    groups = [record.group for record in records]
    _, category = np.unique([record.category or "" for record in records], return_inverse=True)
    member = np.eye(category.max() + 1)[category]
    columns = [member * np.reshape(values, (-1, 1)) for values in (above, below, 1)]

    def average(sums: Any) -> Any:
        top, bottom, count = np.split(sums, 3)
        return (top / np.maximum(bottom, 1e-12)).sum(axis=0) / (count > 0).sum(axis=0)

    found = statistics.estimate(average, np.hstack(columns), groups).within(0, 1)
    if found.low is not None and found.low == found.high:  # no picture differs from another
        return statistics.share([found.value] * len(groups), groups)
    return found
