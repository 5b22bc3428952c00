"""Settings, checked and turned into a probe, a task and its samples. No model is loaded here."""

import hashlib
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from flowbench.errors import FlowbenchError, UsageError
from flowbench.host.probe import Probe
from flowbench.host.registry import registry
from flowbench.host.task import Task
from flowbench.inputs.fingerprint import fingerprint
from flowbench.inputs.sample import Sample
from flowbench.model.checkpoint import Checkpoint
from flowbench.results.records import Settings


@dataclass(frozen=True)
class Job:
    settings: Settings
    probe: Probe
    task: Task
    checkpoint: Checkpoint
    split: list[Sample]
    """Every sample of the task."""

    @cached_property
    def samples(self) -> list[Sample]:
        """The samples of this run, in the task's order."""
        return draw_subset(self.split, self.task.subset, self.settings.seed)[: self.settings.limit]

    @cached_property
    def data_fingerprint(self) -> str:
        """A hash of this run's samples and their media files.

        Where the task or the probe draws on the whole split, as CIDEr does for its word counts,
        the texts of all its samples count too.
        """
        task_draws = self.task.metrics_need_data or type(self.task).prepare is not Task.prepare
        digest = hashlib.sha256()
        for sample in self.split if task_draws or self.probe.draws_on_split else self.samples:
            digest.update(repr(sample).encode(errors="replace"))
        files = dict.fromkeys(media.file for sample in self.samples for media in sample.media)
        return digest.hexdigest()[:32] + fingerprint(f for f in files if f and f.is_file())


def plan_job(settings: Settings, checkpoint: Checkpoint | None = None) -> Job:
    """Check the settings, the cheapest first, and read the task's samples."""
    plugins = registry(*settings.load)
    probe = plugins.probes[settings.plugin].configure(settings.plugin_options)
    task = plugins.task(settings.task, settings.task_options)
    checkpoint = checkpoint or plugins.checkpoint(str(settings.model), settings.model_options)
    require(probe, checkpoint)
    split = read_split(task, settings.data)
    task.prepare(split)
    with_defaults = {
        "model": checkpoint.source,
        "plugin_options": probe.model_dump(mode="json"),
        "task_options": task.model_dump(mode="json"),
        "model_options": checkpoint.adapter.model_dump(mode="json"),
    }
    job = Job(settings.model_copy(update=with_defaults), probe, task, checkpoint, split)
    probe.check(job.samples)
    task.check_keep(settings.keep)
    return job


def require(probe: Probe, checkpoint: Checkpoint) -> None:
    """Refuse a probe that the model's family cannot support."""
    adapter = checkpoint.adapter
    for need in probe.needs:
        if need in adapter.lacks:
            raise UsageError(f"{probe.name} cannot run on {adapter.name}: {adapter.lacks[need]}.")


def read_split(task: Task, data: Path | None) -> list[Sample]:
    if data is not None and not data.exists():
        raise UsageError(f"--data {data} does not exist.")
    try:
        samples = [
            sample if sample.max_new_tokens else replace(sample, max_new_tokens=task.max_new_tokens)
            for sample in task.samples(data)
        ]
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        fault = f"a record has no {error}" if isinstance(error, KeyError) else repr(error)
        raise FlowbenchError(
            f"{data or 'The data'} is not in the form that {task.name} reads: {fault}."
        ) from error
    if not samples:
        raise FlowbenchError(f"{task.name} found no samples in {data or 'its data'}.")
    check_unique((sample.id for sample in samples), data or task.name)
    for sample in samples:
        check_text(sample, data or task.name)
    return samples


def draw_subset(split: list[Sample], size: int | None, seed: int) -> list[Sample]:
    """`size` samples drawn at random, in the split's order."""
    if size is None or size >= len(split):
        return split
    return [split[index] for index in sorted(random.Random(seed).sample(range(len(split)), size))]


def check_unique(ids: Iterable[str], where: object) -> None:
    if twice := [key for key, count in Counter(ids).items() if count > 1]:
        raise FlowbenchError(f"Ids stand more than once in {where}: {some(twice)}.")


def check_text(sample: Sample, where: object, *more: str) -> None:
    """JSON can spell half of a character, as when an emoji was cut. No file can hold that."""
    texts = sample.id, sample.prompt, *sample.references, *sample.choices, *more
    try:
        "".join(map(str, texts)).encode()
    except UnicodeEncodeError as error:
        half = error.object[error.start]
        raise FlowbenchError(
            f"{where}: sample {sample.id!r} has half a character, {half!r}."
        ) from None


def some(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more
