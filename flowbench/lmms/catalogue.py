"""Finds one of lmms-eval's tasks or groups by name, and loads it unless it would call a judge."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from flowbench.errors import UsageError
from flowbench.inputs.hub import hub_or_copy
from flowbench.inputs.options import unknown
from flowbench.lmms import require_lmms
from flowbench.lmms.judges import find_judge


@dataclass(frozen=True)
class Entry:
    """A task, or a group of entries."""

    name: str
    config: Mapping[str, Any] = field(default_factory=dict)
    """A task's config as read from its file, with nothing imported."""
    changes: Mapping[str, Any] = field(default_factory=dict)
    """What a task's groups change in that config."""
    members: Sequence[Entry] = ()
    combinations: Sequence[Any] = ()
    """How a group combines its tasks' metrics, as lmms-eval's `AggMetricConfig`s."""

    def setting(self, key: str) -> Any:
        return self.changes.get(key, self.config.get(key))

    def walk(self) -> Iterator[Entry]:
        """This entry, then all those inside it."""
        yield self
        for member in self.members:
            yield from member.walk()

    @property
    def tasks(self) -> dict[str, Entry]:
        return {entry.name: entry for entry in self.walk() if not entry.members}


@cache
def task_manager() -> Any:
    from lmms_eval.tasks import TaskManager

    return TaskManager("ERROR", model_name="flowbench")


def load_entry(name: str, data: Path | None, *, allow_judge: bool) -> tuple[Entry, dict[str, Any]]:
    """The entry, and lmms-eval's task object for each of its tasks."""
    require_lmms()
    if name not in task_manager().task_index:
        message = unknown("task of lmms-eval", name, task_manager().all_tasks)
        raise UsageError(f"{message.partition(' Choose')[0]} See `lmms-eval --tasks list`.")
    entry = find_entry({"task": name}, allow_judge)
    repositories = {task.setting("dataset_path") for task in entry.tasks.values()}
    if data is not None and len(repositories) > 1:
        raise UsageError(
            f"lmms:{name} draws on {len(repositories)} data sets, and --data is a copy of one. "
            f"Run its tasks one by one: {', '.join(entry.tasks)}."
        )
    loaded = {task.name: _load(task, data) for task in entry.tasks.values()}
    if not allow_judge:  # an import may have read a .env file that switches a judge on
        for task in entry.tasks.values():
            _refuse_judge(task.name, task.config)
    return entry, loaded


def find_entry(reference: Mapping[str, Any], allow_judge: bool) -> Entry:
    """`reference` names a task, group or tag and changes its config, or else defines a group."""
    from lmms_eval.api.group import GroupConfig
    from lmms_eval.tasks import GROUP_ONLY_KEYS
    from lmms_eval.utils import load_yaml_config

    name, group = reference["task"], dict(reference)
    if isinstance(name, str):
        changes = {key: value for key, value in reference.items() if key != "task"}
        indexed = task_manager().task_index.get(name, {"type": "task", "yaml_path": -1})
        has_file = indexed["yaml_path"] != -1
        config = load_yaml_config(indexed["yaml_path"], mode="simple") if has_file else {}
        if not allow_judge:
            _refuse_judge(name, config)
        if indexed["type"] == "tag":
            group = {"group": name, "task": indexed["task"]} | changes
        elif indexed["type"] == "group":
            group = load_yaml_config(indexed["yaml_path"], mode="full") | changes
        else:
            return Entry(name, config, changes)

    settings = GroupConfig(**{key: group.pop(key) for key in GROUP_ONLY_KEYS if key in group})
    references = ({"task": task} if isinstance(task, str) else task for task in settings.task)
    members = [find_entry(member | group, allow_judge) for member in references]
    return Entry(settings.group, members=members, combinations=settings.aggregate_metric_list or ())


def _refuse_judge(name: str, config: Mapping[str, Any]) -> None:
    import lmms_eval

    if file := find_judge(config, Path(lmms_eval.__file__).parent):
        raise UsageError(
            f"lmms:{name} can send answers to an outside judge, which may cost money (see {file}). "
            "To let it, add -T allow_judge=true."
        )


def _load(task: Entry, data: Path | None) -> Any:
    changes = {"task": task.name, **task.changes}
    with hub_or_copy(task.setting("dataset_path") or "", data) as path:
        if data is not None:
            keywords = (task.setting("dataset_kwargs") or {}) | {"token": None}
            changes |= {"dataset_path": path, "dataset_kwargs": keywords}
        return task_manager().load_task_or_group([changes], "chat")[task.name]
