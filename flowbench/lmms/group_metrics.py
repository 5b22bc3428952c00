"""The metrics of a group of lmms-eval's tasks."""

from collections.abc import Mapping, Sequence

from flowbench.lmms.catalogue import Entry
from flowbench.lmms.scorer import Scorer, aggregate
from flowbench.results.records import Record
from flowbench.results.statistics import Estimate


def group_metrics(
    group: Entry, scorers: Mapping[str | None, Scorer], records: Sequence[Record]
) -> dict[str, Estimate]:
    """Those that the group combines, then each member's as MEMBER.METRIC."""
    by_task, sizes = {}, {}
    for task in group.tasks:
        task_records = [record for record in records if record.category == task]
        by_task[task], sizes[task] = scorers[task].metrics(task_records), len(task_records)
    estimates: dict[str, Estimate] = {}
    for entry in group.walk():
        prefix = "" if entry is group else f"{entry.name}."
        metrics = _combine(entry, by_task, sizes) if entry.members else by_task[entry.name]
        estimates |= {prefix + name: estimate for name, estimate in metrics.items()}
    return estimates


def _combine(
    group: Entry, by_task: Mapping[str, Mapping[str, Estimate]], sizes: Mapping[str, int]
) -> dict[str, Estimate]:
    """A group's own metrics, as its config defines them. It has none until all its tasks ran."""
    from lmms_eval.api.metrics import aggregate_subtask_metrics

    if not all(sizes[task] for task in group.tasks):
        return {}
    combined = {}
    names = dict.fromkeys(name for task in group.tasks for name in by_task[task])
    for rule in group.combinations:
        combine = aggregate_subtask_metrics if rule.aggregation == "mean" else rule.aggregation
        for name in (name for name in names if name.partition(",")[0] == rule.metric):
            tasks = [task for task in group.tasks if name in by_task[task]]
            values, counts = [by_task[t][name].value for t in tasks], [sizes[t] for t in tasks]
            if (value := aggregate(name, combine, values, counts, rule.weight_by_size)) is not None:
                combined[name] = Estimate(value)
    return combined
