"""Sorts runs into benchmarks: the runs of one are paired, and each is a column of the table."""

import json
from collections.abc import Sequence

from flowbench.report.comparison.pairing import match_samples
from flowbench.report.comparison.settings import DATA, differing_settings, value_texts
from flowbench.results.run import Run

_METHOD_FIELDS = {"plugin", "plugin_options", "under", "under_options", "model", "model_options"}


def benchmark_names(runs: Sequence[Run]) -> list[str]:
    """Each run's benchmark. It is the task, unless several methods ran on variants of it."""
    tasks = [run.manifest.task for run in runs]
    if len(set(tasks)) == len(runs) and _share_samples(runs):  # as pope and a copy in `custom`
        return [tasks[0]] * len(runs)
    names = list(tasks)
    for task in set(tasks):
        indices = [index for index, name in enumerate(tasks) if name == task]
        for index, variant in zip(indices, _variants([runs[i] for i in indices]), strict=True):
            names[index] = f"{task} ({variant})" if variant else task
    return names


def _share_samples(runs: Sequence[Run]) -> bool:
    """Whether all samples of the smallest run are in every other, as no two real tasks' are."""
    common = sum(len(match) == len(runs) for match in match_samples(dict(enumerate(runs))))
    return common > 0 and common == min(len(run.samples) for run in runs)


def _variants(runs: Sequence[Run]) -> list[str]:
    """For runs of one task: its settings, if they and the method both vary, as in a grid."""
    variants: list[list[str]] = [[] for _ in runs]
    for setting, by_run in differing_settings(runs).items():
        if setting.flag == "-T" or setting == DATA:
            for index, text in zip(
                by_run, value_texts(setting, list(by_run.values())), strict=True
            ):
                variants[index].append(f"{setting.name}={text}")
    names = [", ".join(variant) for variant in variants]
    methods = [json.dumps(run.manifest.model_dump(include=_METHOD_FIELDS)) for run in runs]
    is_grid = len(set(names)) > 1 and 1 < len(set(methods)) < len(
        set(zip(methods, names, strict=True))
    )
    return names if is_grid else [""] * len(runs)
