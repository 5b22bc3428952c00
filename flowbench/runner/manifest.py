"""What run.json says about a run."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from flowbench.host.code import options_of
from flowbench.inputs.options import Plugin
from flowbench.results.records import Manifest, Settings
from flowbench.runner.job import Job

PACKAGES = ("flowbench-mllm", "torch", "transformers", "datasets", "lmms-eval", "numpy", "pillow")


def new_manifest(settings: Settings, command: list[str], **facts: Any) -> Manifest:
    versions = {}
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return Manifest(
        **dict(settings),
        command=shlex.join(command),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        versions=versions,
        **facts,
    )


def job_manifest(job: Job) -> Manifest:
    return new_manifest(
        job.settings,
        [] if job.in_memory else _command(job),
        n_planned=len(job.samples),
        data_fingerprint=job.data_fingerprint,
        split_fingerprint=job.split_fingerprint,
        code=job.code,
    )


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
    for key in ("data", "under", "keep", "limit", "until_kept", "seed", "dtype"):
        if flags.get(key) is not None:
            words += [f"--{key.replace('_', '-')}", str(flags[key])]
    for file in settings.load:
        words += ["--load", str(file)]
    words += option_words("-P", job.probe)
    if job.method:
        words += option_words("-P", job.method, prefix=f"{settings.under}.")
    words += option_words("-T", job.task, positional)
    words += option_words("-M", job.checkpoint.adapter)
    return ["flowbench", *words]


def option_words(
    flag: str, plugin: Plugin, without: set[str] | None = None, prefix: str = ""
) -> Iterator[str]:
    """The words of a command line that set the plugin's options, where they are not defaults."""
    for key, value in options_of(plugin, exclude_defaults=True, exclude=without).items():
        is_word = isinstance(value, str) and re.fullmatch(r"(?!true|false|null)[a-z_]+", value)
        yield flag
        yield f"{prefix}{key}={value if is_word else json.dumps(value, ensure_ascii=False)}"
