"""Names runs by what tells them apart."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path

from flowbench.report.comparison.settings import (
    MODEL,
    SAMPLE_COUNTS,
    differing_settings,
    value_texts,
)
from flowbench.report.paths import distinct_tails, without_folders
from flowbench.results.run import Run

LONGEST_VALUE = 24
"""A longer value, such as a template, would not do as a name. The run's folder stands for it."""


def run_names(runs: Sequence[Run]) -> list[str]:
    """A different name for each run."""
    tasks = [run.manifest.task for run in runs]
    methods = method_names(runs, tasks)
    if len(set(tasks)) == 1:
        return methods
    if len(set(methods)) == 1:
        return tasks
    return [f"{method} on {task}" for method, task in zip(methods, tasks, strict=True)]


def method_names(runs: Sequence[Run], benchmarks: Sequence[Hashable]) -> list[str]:
    """Names that differ within each benchmark, and are the same for one method on several.

    A name holds the probe and the model where those differ, then the settings that differ, and as
    a last resort the run's folder.
    """
    labels = [without_folders(run.summary.label) for run in runs]
    models = value_texts(MODEL, [run.manifest.model or "saved answers" for run in runs])
    parts: list[list[str]] = [[] for _ in runs]
    for texts in (labels, models):
        if len(set(texts)) > 1:
            for name, text in zip(parts, texts, strict=True):
                name.append(text)

    # The method's own settings count across benchmarks, and the task's within one.
    for twins in _twins(map(tuple, parts)):
        _add_settings([runs[i] for i in twins], [parts[i] for i in twins], ("-P", "-M"))
    for twins in _twins(zip(map(tuple, parts), benchmarks, strict=True)):
        _add_settings([runs[i] for i in twins], [parts[i] for i in twins], ("-T", ""))
    for twins in _twins(zip(map(tuple, parts), benchmarks, strict=True)):
        folders = distinct_tails([str(_method_folder(runs[i])) for i in twins])
        for number, (index, folder) in enumerate(zip(twins, folders, strict=True), start=1):
            parts[index].append(folder if folders.count(folder) == 1 else f"{folder} ({number})")
    return [", ".join(name) or label for name, label in zip(parts, labels, strict=True)]


def _method_folder(run: Run) -> Path:
    """The run's folder, or OUT where that is OUT/TASK, which the method's other tasks share."""
    folder = run.folder.resolve()
    return folder.parent if folder.name == run.manifest.task else folder


def _add_settings(runs: Sequence[Run], names: Sequence[list[str]], flags: Sequence[str]) -> None:
    for setting, by_run in differing_settings(runs).items():
        texts = value_texts(setting, list(by_run.values()))
        is_short = max(map(len, texts)) <= LONGEST_VALUE
        if setting.flag in flags and setting not in SAMPLE_COUNTS and is_short:
            for index, text in zip(by_run, texts, strict=True):
                names[index].append(f"{setting.name}={text}")


def _twins(keys: Iterable[Hashable]) -> list[list[int]]:
    """The indices of each key that stands more than once."""
    places = defaultdict(list)
    for index, key in enumerate(keys):
        places[key].append(index)
    return [indices for indices in places.values() if len(indices) > 1]
