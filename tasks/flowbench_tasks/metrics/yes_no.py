"""Accuracy, precision, recall and F1 of yes-or-no questions, with yes as the positive class."""

from collections.abc import Sequence

import numpy as np

from flowbench import Estimate, Record
from flowbench_tasks.metrics.categories import mean_of_ratios

YES_NO_METRICS = ("accuracy", "precision", "recall", "f1", "yes_ratio")


def yes_no_metrics(records: Sequence[Record]) -> dict[str, Estimate]:
    """An unreadable reply is wrong: a miss where the label is yes, a false alarm where it is no."""
    records = [record for record in records if record.score is not None]
    if not records:
        return {}
    right = np.array([bool(record.correct) for record in records])
    yes = np.array([record.references[0].lower() == "yes" for record in records])
    hits, false_alarms, ones = 1 * (right & yes), 1 * (~right & ~yes), np.ones(len(records))
    ratios = {
        "accuracy": (right, ones),
        "precision": (hits, hits + false_alarms),
        "recall": (hits, yes),
        "f1": (2 * hits, hits + false_alarms + yes),
        "yes_ratio": (np.array([record.reading == "yes" for record in records]), ones),
    }
    return {name: mean_of_ratios(records, *ratio) for name, ratio in ratios.items()}
