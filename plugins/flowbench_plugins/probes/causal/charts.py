"""What the causal probes' summaries share."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from flowbench import Grid, Record

MOST_CATEGORIES = 10
SLIGHT = 0.1
"""A head's effect below this, in log-probability or as a share, never gets the full colour."""


def head_grid(title: str, values: ArrayLike, layers: Sequence[int], **fields: str) -> Grid:
    """`values` are [layers, heads]. The layers run across, as in the curves."""
    columns = [str(layer) for layer in layers]
    fields |= {"row_label": "Head", "column_label": "Layer"}
    return Grid.of(
        np.transpose(values), title, columns=columns, centre=0.0, least_reach=SLIGHT, **fields
    )


def by_category(records: Sequence[Record]) -> dict[str, list[Record]]:
    """Empty unless there are several categories, and few enough for a panel each."""
    categories = defaultdict(list)
    for record in records:
        if record.category:
            categories[record.category].append(record)
    return dict(sorted(categories.items())) if 1 < len(categories) <= MOST_CATEGORIES else {}
