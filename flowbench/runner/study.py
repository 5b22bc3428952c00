"""From what was asked for to a run for each task, probe and swept value, and to its folder."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from flowbench.errors import UsageError
from flowbench.host.catalogue import Catalogue
from flowbench.inputs.options import options_by_owner, unknown
from flowbench.results.records import Settings, checked_settings
from flowbench.runner.folder import folder_name

Options = dict[str, Any]
LONGEST_FOLDER_VALUE = 40


class Planned(NamedTuple):
    settings: Settings
    subfolder: Path
    """Under --out. Empty if the command makes one run."""


class _Axis(NamedTuple):
    """One swept option."""

    owner: str
    option: str
    values: list[Any]


@dataclass(frozen=True)
class Study:
    """Probes and tasks are named as in the catalogue. Options are written KEY, or NAME.KEY."""

    catalogue: Catalogue
    probes: Sequence[str]
    tasks: Sequence[str]
    under: str | None = None
    plugin_options: Mapping[str, Any] = field(default_factory=dict)
    task_options: Mapping[str, Any] = field(default_factory=dict)
    sweep: Mapping[str, Any] = field(default_factory=dict)
    by_task: Mapping[str, Any] = field(default_factory=dict)
    """Settings that have one value for all tasks, or a mapping from their names to values."""
    by_probe: Mapping[str, Any] = field(default_factory=dict)
    """The same for the probes."""
    shared: Mapping[str, Any] = field(default_factory=dict)
    """The other fields of `Settings`."""

    def passes(self) -> list[list[Planned]]:
        """The runs, in groups that have the same samples and so share a clean pass."""
        if not (self.probes and self.tasks):
            raise UsageError("Give at least one probe and one task.")
        probe_options = self._probe_options()
        task_options = options_by_owner(self.task_options, self.tasks, "-T")
        probe_axes, task_axes = self._axes(probe_options, task_options)
        probe_runs = [
            (name, *variant)
            for name in self.probes
            for variant in _variants([name, self.under], probe_options, probe_axes)
        ]
        has_probe_level = len(self.probes) > 1 or bool(probe_axes)
        has_task_level = len(self.tasks) > 1 or bool(task_axes)
        return [
            [
                Planned(
                    self._settings(task, of_task[task], probe, options),
                    Path(task_folder * has_task_level, probe_folder * has_probe_level),
                )
                for probe, options, probe_folder in probe_runs
            ]
            for task in self.tasks
            for of_task, task_folder in _variants([task], task_options, task_axes)
        ]

    def _settings(
        self, task: str, task_options: Options, probe: str, options: Mapping[str, Options]
    ) -> Settings:
        own = _values_for(task, self.tasks, self.by_task)
        own |= _values_for(probe, self.probes, self.by_probe)
        of_task = self.catalogue.tasks.kind(task).default_keep
        own["keep"] = own.get("keep") or of_task or self.catalogue.probes.kind(probe).keep
        return checked_settings(
            plugin=probe,
            plugin_options=options[probe],
            under=self.under,
            under_options=options.get(self.under or ""),
            task=task,
            task_options=task_options,
            **own,
            **self.shared,
        )

    def _probe_options(self) -> dict[str, Options]:
        """A bare KEY is for the probes that have it or, if none has, for the method."""
        names = [*self.probes, *filter(None, [self.under])]
        fields = {name: self.catalogue.probes.kind(name).model_fields for name in names}

        def takers(key: str) -> Sequence[str]:
            having = [name for name in names if key in fields[name]]
            if not having and len(names) > 1:
                known = {option for name in names for option in fields[name]}
                raise UsageError(unknown(f"option of {' or '.join(names)}", key, known))
            return [name for name in having if name != self.under] or having or names

        return options_by_owner(self.plugin_options, names, "-P", takers)

    def _axes(
        self, probe_options: Mapping[str, Options], task_options: Mapping[str, Options]
    ) -> tuple[list[_Axis], list[_Axis]]:
        """The swept options of the probes, and those of the tasks."""
        probe_axes: list[_Axis] = []
        task_axes: list[_Axis] = []
        places = [
            (owner, option, given, axes)
            for choices, options, axes in (
                (self.catalogue.probes, probe_options, probe_axes),
                (self.catalogue.tasks, task_options, task_axes),
            )
            for owner, given in options.items()
            for option in choices.kind(owner).model_fields
        ]
        for key, values in self.sweep.items():
            matches = [place for place in places if key in (place[1], f"{place[0]}.{place[1]}")]
            names = [f"{owner}.{option}" for owner, option, *_ in matches or places]
            if not matches:
                raise UsageError(unknown("option to sweep", key, names))
            if len(matches) > 1:
                raise UsageError(f"--sweep {key} may mean {' or '.join(names)}. Write which.")
            [(owner, option, given, axes)] = matches
            if option in given or any(axis[:2] == (owner, option) for axis in axes):
                raise UsageError(f"{owner}.{option} is swept, and is given another value too.")
            axes.append(_Axis(owner, option, _distinct(key, values)))
        return probe_axes, task_axes


def _variants(
    owners: Sequence[str | None], options: Mapping[str, Options], axes: Sequence[_Axis]
) -> Iterator[tuple[dict[str, Options], str]]:
    """For each combination of the owners' swept values: their options, and a folder's name."""
    own_axes = [axis for axis in axes if axis.owner in owners]
    for values in product(*(axis.values for axis in own_axes)):
        chosen = {owner: dict(options[owner]) for owner in owners if owner}
        words = [folder_name(str(owners[0]))]
        for (owner, option, _), value in zip(own_axes, values, strict=True):
            chosen[owner][option] = value
            prefix = "" if owner == owners[0] else f"{folder_name(owner)}."
            words.append(f"{prefix}{option}={_folder_value(value)}")
        yield chosen, "-".join(words)


def _folder_value(value: Any) -> str:
    """A number, a word or a flat list as it is; anything else as its start and a hash."""
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    is_flat_list = isinstance(value, list | tuple) and len(value) > 1
    short = text[1:-1].replace(", ", ",").replace('"', "") if is_flat_list else text
    if re.fullmatch(rf"[a-z0-9_.,+-]{{1,{LONGEST_FOLDER_VALUE}}}(?<!\.)", short):
        return short
    start = re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_")[: LONGEST_FOLDER_VALUE // 2]
    return f"{start}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:6]}"


def _distinct(key: str, given: Any) -> list[Any]:
    values = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(values, str) or not isinstance(values, Sequence) or not values:
        raise UsageError(f"--sweep {key} needs a list of values, not {given!r}.")
    if len(set(map(_folder_value, values))) < len(values):
        raise UsageError(f"--sweep {key} has a value twice.")
    return list(values)


def _values_for(name: str, names: Sequence[str], settings: Mapping[str, Any]) -> Options:
    values = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and (others := [n for n in value if n not in names]):
            raise UsageError(unknown(f"name for --{key.replace('_', '-')}", others[0], names))
        values[key] = value.get(name) if isinstance(value, Mapping) else value
    return values
