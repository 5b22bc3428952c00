"""Accuracy, precision, recall and F1 of yes-or-no questions, with yes as the positive class."""

from collections.abc import Sequence

import numpy as np

from flowbench import Record
from flowbench_tasks.answers import as_yes_no
from flowbench_tasks.metrics.categories import Metrics, mean_of_ratios

YES_NO_METRICS = ("accuracy", "precision", "recall", "f1", "yes_ratio")


def yes_no_metrics(records: Sequence[Record], readings: Sequence[str | None]) -> Metrics:
    """Of scored records, with what each reply was read as: "yes", "no" or None.

    An unreadable reply is wrong: a miss where the label is yes, a false alarm where it is no.
    """
    if not records:
        return {}
    is_yes = np.array([as_yes_no(record.references[0]) == "yes" for record in records])
    says_yes, says_no = (np.array([reading == w for reading in readings]) for w in ("yes", "no"))
    hits, false_alarms = 1 * (is_yes & says_yes), 1 * (~is_yes & ~says_no)
    return {
        "accuracy": mean_of_ratios(records, np.where(is_yes, says_yes, says_no)),
        "precision": mean_of_ratios(records, hits, hits + false_alarms),
        "recall": mean_of_ratios(records, hits, is_yes),
        "f1": mean_of_ratios(records, 2 * hits, hits + false_alarms + is_yes),
        "yes_ratio": mean_of_ratios(records, says_yes),
    }
