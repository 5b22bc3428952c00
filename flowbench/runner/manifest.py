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
from flowbench.runner.folder import FIXED_SETTINGS
from flowbench.runner.job import Job

PACKAGES = ("flowbench-mllm", "torch", "transformers", "datasets", "lmms-eval", "numpy", "pillow")


def new_manifest(
    settings: Settings, command: list[str], n_planned: int, data_fingerprint: str
) -> Manifest:
    versions = {}
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return Manifest(
        **dict(settings),
        command=shlex.join(command),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        n_planned=n_planned,
        data_fingerprint=data_fingerprint,
        versions=versions,
    )


def job_manifest(job: Job) -> Manifest:
    return new_manifest(job.settings, _command(job), len(job.samples), job.data_fingerprint)


def _command(job: Job) -> list[str]:
    """The command line that repeats the job. It leaves out what has its default."""
    settings = job.settings
    words, positional = ["eval", "--task", settings.task], set()
    if settings.task == "ask":
        positional = {"file", "question"}
        words = ["ask", settings.task_options["file"], settings.task_options["question"]]
    words += ["--plugin", settings.plugin, "--model", str(settings.model)]
    flags = settings.model_dump(mode="json", exclude_defaults=True)
    flags["keep"] = None if settings.keep == job.probe.keep else settings.keep
    for key in ("data", "keep", "limit", "until_kept", "seed", "dtype"):
        if flags.get(key) is not None:
            words += [f"--{key.replace('_', '-')}", str(flags[key])]
    for file in settings.load:
        words += ["--load", str(file)]
    words += option_words("-P", job.probe)
    words += option_words("-T", job.task, positional)
    words += option_words("-M", job.checkpoint.adapter)
    return ["flowbench", *words]


def option_words(flag: str, plugin: Plugin, without: set[str] | None = None) -> Iterator[str]:
    """The words of a command line that set the plugin's options, where they are not defaults."""
    changed: Mapping[str, Any] = plugin.model_dump(
        mode="json", exclude_defaults=True, exclude=without
    )
    for key, value in changed.items():
        is_word = isinstance(value, str) and re.fullmatch(r"(?!true|false|null)[a-z_]+", value)
        yield flag
        yield f"{key}={value if is_word else json.dumps(value, ensure_ascii=False)}"


def default_folder(manifest: Manifest) -> Path:
    """A folder named for the settings and the data, so that the same command finds it again."""
    identity = FIXED_SETTINGS | {"data_fingerprint"}
    digest = hashlib.sha256(manifest.model_dump_json(include=identity).encode()).hexdigest()
    return Path("runs", folder_name(f"{manifest.plugin}-{manifest.task}-{digest[:6]}"))


def folder_name(text: str) -> str:
    return re.sub(r"[^\w+-]", "_", text)
