"""Several runs, on the samples that all of them scored."""

from collections.abc import Sequence
from typing import Any

from flowbench.errors import FlowbenchError
from flowbench.host.summary import outcome, task_of
from flowbench.host.task import Task
from flowbench.report.tables import heading, scaled
from flowbench.results import statistics
from flowbench.results.pieces import Table
from flowbench.results.run import Run


def run_names(runs: Sequence[Run]) -> list[str]:
    """The first of these that tells the runs apart: probe, task, model, folder."""
    for names in (
        [run.summary.label for run in runs],
        [run.manifest.task for run in runs],
        [str(run.manifest.model).rpartition("/")[2] for run in runs],
        [run.folder.absolute().name for run in runs],
    ):
        if len(set(names)) == len(runs):
            return names
    return [str(run.folder) for run in runs]


def compare_runs(runs: Sequence[Run]) -> Table:
    scored = [{r.id: r for r in run.samples if r.score is not None} for run in runs]
    ids = [key for key in scored[0] if all(key in own for own in scored)]
    if not ids:
        raise FlowbenchError("The runs have no scored sample in common.")
    groups = [scored[0][key].group for key in ids]
    sides = [
        [
            own[key].model_copy(update={"group": group})
            for key, group in zip(ids, groups, strict=True)
        ]
        for own in scored
    ]
    task, summary = task_of(runs[0]) or Task(), runs[0].summary
    rows: list[list[Any]] = []
    for name, side in zip(run_names(runs), sides, strict=True):
        found = outcome(task, side, sides[0])
        metric, value = next(iter(found.metrics.items()))
        paired: list[Any] = [None] * 4
        if side is not sides[0] and found.difference:
            p = statistics.p_value(found.difference, groups)
            paired = [scaled(summary, "score", found.difference), p, found.fixed, found.broken]
        rows.append([name, scaled(summary, metric, value), *paired, found.n_unreadable])

    notes = [
        f"n = {len(ids)}. Each run is paired with the first; t test and 95% interval, "
        "clustered by picture."
    ]
    if any(len(run.samples) != len(ids) for run in runs):
        sizes = ", ".join(str(len(run.samples)) for run in runs)
        notes.append(f"The runs differ in samples ({sizes}): only those that all scored count.")
    for field, what in (("prompt", "prompts"), ("references", "references")):
        values = ({repr(getattr(own[key], field)) for own in scored} for key in ids)
        if differing := sum(len(distinct) > 1 for distinct in values):
            notes.append(f"The {what} differ on {differing} samples.")
    for field, what in (("task", "task"), ("model", "model"), ("model_options", "-M options")):
        if len({repr(getattr(run.manifest, field)) for run in runs}) > 1:
            notes.append(f"The runs differ in {what}.")
    columns = ["run", heading(summary, metric), "difference", "p", "fixed", "broken", "unreadable"]
    return Table(title="Comparison", caption=" ".join(notes), columns=columns, rows=rows)
