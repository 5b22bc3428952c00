"""What run.json says about a run."""

import hashlib
import json
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from flowbench.inputs.options import Plugin
from flowbench.results.records import Manifest, Settings
from flowbench.runner.folder import FREE
from flowbench.runner.job import Job

PACKAGES = ("flowbench-mllm", "torch", "transformers", "datasets", "lmms-eval", "numpy", "pillow")


def new_manifest(settings: Settings, command: list[str], n_planned: int, data: str) -> Manifest:
    versions = {}
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return Manifest(
        **dict(settings),
        command=shlex.join(command),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        n_planned=n_planned,
        data_fingerprint=data,
        versions=versions,
    )


def describe(job: Job) -> Manifest:
    settings, task = job.settings, job.task
    words, given = ["eval", "--task", settings.task], set()
    if settings.task == "ask":
        positional = [settings.task_options[key] for key in ("file", "question")]
        words, given = ["ask", *positional], {"file", "question"}
    words += ["--plugin", settings.plugin, "--model", str(settings.model)]
    flags = settings.model_dump(mode="json", exclude_defaults=True)
    flags["keep"] = None if settings.keep == job.probe.keep else settings.keep
    for key in ("data", "keep", "limit", "until_kept", "seed", "dtype"):
        if flags.get(key) is not None:
            words += [f"--{key.replace('_', '-')}", str(flags[key])]
    for file in settings.load:
        words += ["--load", str(file)]
    words += option_words("-P", job.probe)
    words += option_words("-T", task, given)
    words += option_words("-M", job.checkpoint.adapter)
    return new_manifest(settings, ["flowbench", *words], len(job.samples), job.data_fingerprint)


def option_words(flag: str, plugin: Plugin, without: set[str] | None = None) -> Iterator[str]:
    changed: Mapping[str, Any] = plugin.model_dump(
        mode="json", exclude_defaults=True, exclude=without
    )
    for key, value in changed.items():
        is_word = isinstance(value, str) and re.fullmatch(r"(?!true|false|null)[a-z_]+", value)
        yield flag
        yield f"{key}={value if is_word else json.dumps(value, ensure_ascii=False)}"


def default_folder(manifest: Manifest) -> Path:
    """The same for the same command and data, so that it resumes; another for any other."""
    binding = (set(Settings.model_fields) - FREE) | {"data_fingerprint"}
    digest = hashlib.sha256(manifest.model_dump_json(include=binding).encode()).hexdigest()
    return Path("runs", folder_name(f"{manifest.plugin}-{manifest.task}-{digest[:6]}"))


def folder_name(text: str) -> str:
    return re.sub(r"[^\w+-]", "_", text)
