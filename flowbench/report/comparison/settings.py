"""The settings in which runs differ."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from flowbench.report.paths import distinct_tails, without_folders
from flowbench.results.run import Run

CODE = "the code of"


class Setting(NamedTuple):
    flag: str
    """-P, -T or -M for an option of a plugin. CODE for its code. Empty for a setting of the run."""
    name: str
    owner: str = ""
    """The probe that a -P option belongs to, as two probes may have options of one name."""

    def __str__(self) -> str:
        return f"{self.flag} {self.name}".strip()


MODEL, REVISION, DATA = (Setting("", name) for name in ("model", "revision", "data"))
SAMPLE_COUNTS = Setting("", "limit"), Setting("", "until_kept")


def settings_of(run: Run) -> dict[Setting, Any]:
    """All that can change a run's results, but for the name of its probe."""
    manifest, loaded = run.manifest, run.manifest.checkpoint
    plain = manifest.model_dump(mode="json", include={"task", "model", "data"})
    if manifest.model is not None:
        plain |= manifest.model_dump(include={"under", "keep", "seed", "limit", "until_kept"})
    if loaded:
        plain |= {"dtype": loaded.dtype, "revision": loaded.revision[:12]}
    settings = {Setting("", name): value for name, value in plain.items()}
    for flag, owner, options in (
        ("-P", manifest.plugin, manifest.plugin_options),
        ("-T", "", manifest.task_options),
        ("-M", "", manifest.model_options),
    ):
        settings |= {Setting(flag, name, owner): value for name, value in options.items()}
    under = manifest.under or ""
    for name, value in manifest.under_options.items():
        settings[Setting("-P", f"{under}.{name}", under)] = value
    names = {"probe": manifest.plugin, "task": manifest.task, "method": under}
    for role, code in manifest.code.items():
        settings[Setting(CODE, names.get(role) or (loaded.adapter if loaded else role))] = code[:6]
    return settings


def differing_settings(runs: Sequence[Run]) -> dict[Setting, dict[int, Any]]:
    """Each setting that differs among the runs that have it, with its value by the run's index."""
    values: dict[Setting, dict[int, Any]] = {}
    for index, run in enumerate(runs):
        for setting, value in settings_of(run).items():
            values.setdefault(setting, {})[index] = value
    differing = {
        setting: by_run
        for setting, by_run in values.items()
        if any(value != next(iter(by_run.values())) for value in by_run.values())
    }
    if MODEL in differing or Setting("-M", "revision") in differing:  # which says it already
        differing.pop(REVISION, None)
    return differing


def value_texts(setting: Setting, values: Sequence[Any]) -> list[str]:
    """The values as a table or a figure shows them."""
    if setting in (MODEL, DATA):
        return distinct_tails([value or "none" for value in values])
    return [
        without_folders(
            value
            if isinstance(value, str) and value.isprintable()
            else json.dumps(value, ensure_ascii=False)
        )
        for value in values
    ]
