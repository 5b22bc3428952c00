"""Samples that are given in Python, in place of a task's files."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol, runtime_checkable

from PIL import Image

from flowbench.errors import UsageError
from flowbench.host.task import Task
from flowbench.inputs.media import Media
from flowbench.inputs.sample import Sample

SampleReader = Callable[[Task], Iterable[Sample]]
"""Takes the place of `Task.samples`."""
_APPLIED_BY_THE_RUNNER = {"max_new_tokens", "subset", "decoding"}


@runtime_checkable
class _ReadsRows(Protocol):
    def samples_from_rows(self, rows: Iterable[Mapping[str, Any]]) -> Iterable[Sample]: ...


def sample_reader(given: object) -> SampleReader | None:
    """For a list of samples or a `datasets.Dataset`, which the task `custom` is to score."""
    if isinstance(given, Sequence) and any(isinstance(item, Sample) for item in given):
        return partial(_listed, given)
    datasets = sys.modules.get("datasets")  # imported already, by whoever has one
    if datasets and isinstance(given, datasets.DatasetDict):
        raise UsageError(f"Choose one split of the DatasetDict: {', '.join(map(str, given))}.")
    return partial(_tabled, given) if datasets and isinstance(given, datasets.Dataset) else None


def picture_reader(picture: Image.Image) -> SampleReader:
    """For the task `ask`, which is shown an empty file and whose sample then gets the picture."""

    def read(task: Task) -> list[Sample]:
        with TemporaryDirectory() as folder:
            Image.new("RGB", picture.size).save(file := Path(folder, "picture.png"))
            samples = list(task.model_copy(update={"file": file}).samples(None))
        return [replace(sample, media=(Media.picture(picture),)) for sample in samples]

    return read


def _listed(samples: Sequence[Any], task: Task) -> Sequence[Sample]:
    if others := [item for item in samples if not isinstance(item, Sample)]:
        raise UsageError(f"The list of samples also holds {others[0]!r:.80}.")
    if unused := task.model_fields_set - _APPLIED_BY_THE_RUNNER:
        raise UsageError(
            f"A Sample is asked as it is, so the task's {', '.join(sorted(unused))} would not be "
            f"applied. Only {', '.join(sorted(_APPLIED_BY_THE_RUNNER))} are."
        )
    return samples


def _tabled(dataset: Any, task: Task) -> Iterable[Sample]:
    if dataset.format["type"] == "custom":
        raise UsageError("The Dataset has a transform, which would not be applied. Use its `map`.")
    if not isinstance(task, _ReadsRows):
        raise UsageError(f"The task {task.name} cannot read a Dataset.")
    return task.samples_from_rows(_rows(dataset))


def _rows(dataset: Any) -> Iterator[dict[str, Any]]:
    """Pictures stay bytes or paths, to be decoded when needed. A class label becomes its name."""
    labels = {name: kind for name, kind in dataset.features.items() if hasattr(kind, "int2str")}
    for table in dataset.with_format("arrow").iter(batch_size=256):
        for row in table.to_pylist():
            for name, kind in labels.items():
                is_labelled = row[name] is not None and row[name] >= 0
                row[name] = kind.int2str(row[name]) if is_labelled else None
            yield row
