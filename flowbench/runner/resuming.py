"""Whether the samples in a folder may be reused, and which folder a run without --out gets."""

import hashlib
import json
import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from flowbench.errors import FlowbenchError
from flowbench.results.files import MANIFEST
from flowbench.results.records import Manifest, Record, Settings
from flowbench.results.run import read_manifest, read_records
from flowbench.runner.data_fingerprints import of_texts
from flowbench.runner.folder import folder_name
from flowbench.runner.job import Job, some
from flowbench.runner.pool import Pool

_MAY_RISE = ("limit", "until_kept")
_MAY_CHANGE = ("device", "batch_size", "memory", "load", "dtype")
"""The dtype is compared as the model has it, since its default depends on the device."""
_FIXED = set(Settings.model_fields) - {*_MAY_RISE, *_MAY_CHANGE}


class Earlier(NamedTuple):
    """The run that a folder holds already."""

    manifest: Manifest
    records: list[Record]


def read_earlier(folder: Path) -> Earlier | None:
    if not (folder / MANIFEST).exists():
        return None
    return Earlier(read_manifest(folder), read_records(folder))


def what_changed(earlier: Earlier, job: Job, pool: Pool) -> str | None:
    """Why the job cannot go on from the earlier run, or None if it can."""
    manifest, loaded = earlier.manifest, earlier.manifest.checkpoint
    if changes := changed_settings(manifest, job.settings):
        return changes
    if not manifest.code:
        return "an older flowbench wrote it, and did not note the code that made its samples"
    if edited := [role for role, code in job.code.items() if manifest.code.get(role) != code]:
        return f"the code of the {' and of the '.join(edited)} has changed"
    if change := _changed_data(earlier, job):
        return change
    if loaded and loaded.revision != job.checkpoint.revision:
        return "the model's weights or files have changed"
    if loaded and loaded.dtype != (dtype := pool.dtype(job.settings)):
        return f"the dtype was {loaded.dtype}, and is now {dtype}"
    return None


def changed_settings(earlier: Settings, wanted: Settings) -> str:
    old, new = (s.model_dump(mode="json", include=_FIXED) for s in (earlier, wanted))
    for key in _MAY_RISE:
        was, now = getattr(earlier, key), getattr(wanted, key)
        if (now or math.inf) < (was or math.inf):
            old[key], new[key] = was, now
    return "; ".join(_differences(old, new))


def named_folder(settings: Settings, data_fingerprint: str) -> Path:
    """A folder named for the settings and the data, so that the same command finds it again."""
    identity = settings.model_dump_json(include=_FIXED) + data_fingerprint
    digest = hashlib.sha256(identity.encode()).hexdigest()
    return Path("runs", folder_name(f"{settings.plugin}-{settings.task}-{digest[:6]}"))


def default_folder(job: Job, pool: Pool) -> Path:
    """Of the job's earlier runs, the one that gives it the most samples; or else a new folder."""
    first = named_folder(job.settings, of_texts(job.samples[:1]))
    reusable = {}
    for folder in sorted(first.parent.glob(f"{first.name}*")):
        with suppress(FlowbenchError):  # a damaged run is left as it is
            if (earlier := read_earlier(folder)) and not what_changed(earlier, job, pool):
                reusable[folder] = len(earlier.records)
    if reusable:
        return max(reusable, key=lambda folder: reusable[folder])
    folders = (first.with_name(f"{first.name}-{n}") if n > 1 else first for n in count(1))
    return next(folder for folder in folders if not (folder / MANIFEST).exists())


def _changed_data(earlier: Earlier, job: Job) -> str | None:
    """A sample that failed, or was not reached, may have changed: nothing of it is reused."""
    samples, fingerprints = {sample.id: sample for sample in job.samples}, job.fingerprints
    if changed := [
        record.id
        for record in earlier.records
        if not record.error
        and (
            record.id not in samples
            or record.fingerprint != fingerprints.of_sample(samples[record.id])
        )
    ]:
        return f"the data's questions, answers or media files have changed, in {some(changed)}"
    if earlier.manifest.split_fingerprint != job.split_fingerprint:
        return "the split has changed, and the task or the probe draws on all of it"
    for file, fingerprint in earlier.manifest.drawn_media:
        if fingerprints.of_file(file) != fingerprint:
            return f"{file} has changed, and the probe draws on it for every sample"
    return None


def _differences(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key in old | new:
        if isinstance(old.get(key), dict) and isinstance(new.get(key), dict):
            yield from _differences(old[key], new[key], f"{prefix}{key}.")
        elif (was := old.get(key)) != (now := new.get(key)):
            yield f"{prefix}{key} was {json.dumps(was)}, and is now {json.dumps(now)}"
