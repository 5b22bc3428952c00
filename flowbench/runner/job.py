"""Settings, checked and turned into a probe, a task and its samples. No model is loaded here."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import xxhash

from flowbench.errors import FlowbenchError, UsageError
from flowbench.host.catalogue import Catalogue
from flowbench.host.code import code_fingerprint, options_of
from flowbench.host.probe import Probe
from flowbench.host.summary import run_label
from flowbench.host.task import Task
from flowbench.inputs.media import Clip, Media
from flowbench.inputs.sample import Sample
from flowbench.model.checkpoint import Checkpoint
from flowbench.results.records import Settings
from flowbench.runner.data_fingerprints import DataFingerprints, of_texts
from flowbench.runner.in_memory import SampleReader

if TYPE_CHECKING:
    from flowbench.model.model import Model


@dataclass(frozen=True)
class Job:
    """All that one run needs, but for the model."""

    settings: Settings
    probe: Probe
    task: Task
    checkpoint: Checkpoint
    split: list[Sample]
    """Every sample of the task."""
    _: KW_ONLY
    method: Probe | None = None
    """What `--under` names."""
    code: Mapping[str, str] = field(default_factory=dict)
    """As `Manifest.code`."""
    in_memory: Sequence[str] = ()
    """What it was given that only this process has, in words."""
    fingerprints: DataFingerprints = field(default_factory=DataFingerprints)

    @property
    def probes(self) -> list[Probe]:
        return [self.method, self.probe] if self.method else [self.probe]

    @property
    def label(self) -> str:
        return run_label(self.probe.label, self.method.label if self.method else None)

    @cached_property
    def samples(self) -> list[Sample]:
        """The samples of this run, in the task's order."""
        return draw_subset(self.split, self.task.subset, self.settings.seed)[: self.settings.limit]

    @cached_property
    def split_fingerprint(self) -> str:
        """Empty unless the task or a probe draws on the whole split, as CIDEr for its counts."""
        task_draws = self.task.metrics_need_data or type(self.task).prepare is not Task.prepare
        probe_draws = any(probe.draws_on_split for probe in self.probes)
        return of_texts(self.split, with_media=probe_draws) if task_draws or probe_draws else ""

    @cached_property
    def data_fingerprint(self) -> str:
        """A hash of this run's samples and their media files, and of what it takes of the split."""
        of_samples = "".join(map(self.fingerprints.of_sample, self.samples))
        return xxhash.xxh3_128_hexdigest((of_samples + self.split_fingerprint).encode())

    def prepare_probes(self, model: Model) -> list[Path]:
        """Gives the media files that they read to do so, which all their results depend on."""
        drawn: set[Path] = set()

        def load(media: Media) -> Clip:
            drawn.update(filter(None, [media.file]))
            return media.load()

        split = self.split
        if any(probe.draws_on_split for probe in self.probes):
            split = [
                replace(s, media=tuple(replace(m, load=partial(load, m)) for m in s.media))
                for s in split
            ]
        for probe in self.probes:
            probe.prepare(model, split, self.settings.seed)
        return sorted(drawn)


def plan_jobs(
    runs: Sequence[Settings],
    catalogue: Catalogue,
    checkpoint: Checkpoint | None = None,
    reader: SampleReader | None = None,
) -> list[Job]:
    """Check runs that differ only in their probes, the cheapest checks first, and read the task."""
    first, probes, tasks = runs[0], catalogue.probes, catalogue.tasks
    configured = [
        (probes.configure(s.plugin, s.plugin_options), _method(s, catalogue)) for s in runs
    ]
    task = tasks.configure(first.task, first.task_options)
    checkpoint = checkpoint or catalogue.registry.checkpoint(str(first.model), first.model_options)
    if frames := _fewer_frames(task, checkpoint):
        chosen = task.model_fields_set
        task = task.model_copy(update={"frames": frames})
        task.model_fields_set.intersection_update(chosen)
    for probe in (probe for pair in configured for probe in pair if probe):
        require(probe, checkpoint)
    code = {"task": tasks.code(first.task), "adapter": code_fingerprint(type(checkpoint.adapter))}
    probe_code = {name: probes.code(name) for s in runs for name in _probe_names(s).values()}
    in_memory = [] if tasks.is_registered(first.task) else [f"the task {first.task}"]
    in_memory += ["the samples"] if reader else []

    split, fingerprints, jobs = read_split(task, first.data, reader), DataFingerprints(), []
    task.prepare(split)
    for settings, (probe, method) in zip(runs, configured, strict=True):
        names = _probe_names(settings)
        with_defaults = {
            "model": checkpoint.source,
            "plugin_options": options_of(probe),
            "under_options": options_of(method) if method else {},
            "task_options": options_of(task),
            "model_options": options_of(checkpoint.adapter),
        }
        unregistered = [
            f"the {role} {name}" for role, name in names.items() if not probes.is_registered(name)
        ]
        job = Job(
            settings.model_copy(update=with_defaults),
            probe,
            task,
            checkpoint,
            split,
            method=method,
            code={role: probe_code[name] for role, name in names.items()} | code,
            in_memory=unregistered + in_memory,
            fingerprints=fingerprints,
        )
        for checked in job.probes:
            checked.check(job.samples)
        task.check_keep(settings.keep)
        jobs.append(job)
    return jobs


def _fewer_frames(task: Task, checkpoint: Checkpoint) -> int | None:
    """As many as fit the model's context, if the task's default is more and nobody has chosen."""
    default, most = getattr(task, "frames", None), checkpoint.adapter.most_frames(checkpoint.config)
    is_open = "frames" in type(task).model_fields.keys() - task.model_fields_set
    return most if is_open and isinstance(default, int) and most and most < default else None


def _probe_names(settings: Settings) -> dict[str, str]:
    """By their role in the run."""
    return {"probe": settings.plugin} | ({"method": settings.under} if settings.under else {})


def _method(settings: Settings, catalogue: Catalogue) -> Probe | None:
    if settings.under is None:
        return None
    method = catalogue.probes.configure(settings.under, settings.under_options)
    if not method.changes_answer:
        raise UsageError(
            f"Nothing can be probed under {method.name}: it does not change the model's answer."
        )
    return method


def require(probe: Probe, checkpoint: Checkpoint) -> None:
    """Refuse a probe that the model's family cannot support."""
    adapter = checkpoint.adapter
    for need in probe.needs:
        if need in adapter.lacks:
            raise UsageError(f"{probe.name} cannot run on {adapter.name}: {adapter.lacks[need]}.")


def read_split(task: Task, data: Path | None, reader: SampleReader | None = None) -> list[Sample]:
    if data is not None and not data.exists():
        raise UsageError(f"--data {data} does not exist.")
    try:
        samples = [_as_set_by(task, s) for s in (reader(task) if reader else task.samples(data))]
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


def _as_set_by(task: Task, sample: Sample) -> Sample:
    limit = sample.max_new_tokens or task.max_new_tokens
    return replace(sample, max_new_tokens=limit, decoding=task.decoding or sample.decoding)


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
    texts += (sample.system or "", *(t.prompt + t.reply for t in sample.earlier))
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
