"""Finds plugins: installed ones by entry point, and local files by path."""

import importlib.util
import logging
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Generic, TypeVar

import pluggy

from flowbench.errors import FlowbenchError, UsageError
from flowbench.host import hookspecs
from flowbench.host.probe import Probe
from flowbench.host.task import Task
from flowbench.inputs.fingerprint import fingerprint
from flowbench.inputs.options import Plugin, unknown
from flowbench.model.adapter import Adapter
from flowbench.model.checkpoint import Checkpoint, find_checkpoint

P = TypeVar("P", bound=Plugin)
log = logging.getLogger("flowbench")


@dataclass(frozen=True)
class Entry(Generic[P]):
    plugin: type[P]
    origin: str
    """The package or the file that supplied the plugin."""

    @property
    def is_built_in(self) -> bool:
        return self.origin.startswith("flowbench-mllm ")


def preferred(rivals: list[Entry[P]]) -> list[Entry[P]]:
    """A third party's plugin takes the place of a built-in, so a new built-in breaks nobody."""
    others = [entry for entry in rivals if not entry.is_built_in]
    for entry in rivals if len(others) == 1 else ():
        if entry.is_built_in:
            _notice(f"{others[0].plugin.name} from {others[0].origin}", entry.plugin.name)
    return others or rivals


@cache
def _notice(theirs: str, ours: str) -> None:
    log.warning("%s takes the place of the built-in %s.", theirs, ours)


@dataclass
class Shelf(Generic[P]):
    """The plugins of one kind."""

    kind: str
    base: type[P]
    entries: list[Entry[P]] = field(default_factory=list)

    def __getitem__(self, name: str) -> type[P]:
        named = preferred([entry for entry in self.entries if entry.plugin.name == name])
        if not named:
            raise UsageError(unknown(self.kind, name, self.names))
        if len(named) > 1:
            origins = " and by ".join(entry.origin for entry in named)
            raise FlowbenchError(
                f"The {self.kind} {name!r} is defined by {origins}. Rename or remove one."
            )
        return named[0].plugin

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(entry.plugin.name for entry in self.entries))

    def add(self, plugins: Iterable[Any], origin: str) -> None:
        for plugin in plugins:
            if not (isinstance(plugin, type) and issubclass(plugin, self.base)):
                raise TypeError(f"{plugin!r} is not a subclass of {self.base.__name__}")
            if not hasattr(plugin, "name"):
                raise TypeError(f"{plugin.__name__} has no `name`")
            self.entries.append(Entry(plugin, origin))


class Registry:
    """Every adapter, task and probe at hand. A broken package costs only its own plugins."""

    def __init__(self, files: Iterable[Path] = ()) -> None:
        self.models = Shelf[Adapter]("adapter", Adapter)
        self.tasks = Shelf[Task]("task", Task)
        self.probes = Shelf[Probe]("plugin", Probe)
        self._manager = pluggy.PluginManager("flowbench")
        self._manager.add_hookspecs(hookspecs)
        for point in entry_points(group="flowbench"):
            origin = f"{point.dist.name} ({point.value})" if point.dist else point.value
            try:
                self._register(point.load, origin)
            except Exception as error:
                log.warning("Skipped the broken plugin %s: %r", origin, error)
        for file in files:
            try:
                self._register(partial(_import_file, file), str(file))
            except Exception as error:
                raise UsageError(f"The plugin file {file} does not load: {error!r}") from error

    def checkpoint(self, source: str, options: Mapping[str, Any]) -> Checkpoint:
        """A hub id or a folder, with the adapter that serves it, configured by the `-M` options."""
        return find_checkpoint(source, options, self.adapter_for)

    def task(self, name: str, options: Mapping[str, Any]) -> Task:
        """A configured task."""
        return member_named(name, self.tasks[name.partition(":")[0]].configure(options))

    def adapter_for(self, source: str, model_type: str) -> type[Adapter]:
        entries = self.models.entries
        serving = preferred([entry for entry in entries if model_type in entry.plugin.model_types])
        if not serving:
            types = sorted({kind for entry in entries for kind in entry.plugin.model_types})
            raise UsageError(
                f"No adapter serves {source}, whose model_type is {model_type!r}. Supported: "
                f"{', '.join(types)}. Remote code is never run, so use a checkpoint in "
                "transformers' own format (often named ...-hf), or write an adapter."
            )
        if len(serving) > 1:
            both = " and ".join(f"{entry.plugin.name} from {entry.origin}" for entry in serving)
            raise FlowbenchError(f"The model_type {model_type!r} is served by {both}. Remove one.")
        return serving[0].plugin

    def _register(self, load: Callable[[], object], origin: str) -> None:
        module = load()
        self._manager.register(module, origin)
        shelves: dict[str, Shelf[Any]] = {
            "flowbench_models": self.models,
            "flowbench_tasks": self.tasks,
            "flowbench_probes": self.probes,
        }
        hooks = [hook.name for hook in self._manager.get_hookcallers(module) or ()]
        if not hooks:
            raise TypeError(f"it marks none of {', '.join(shelves)} with @flowbench.hookimpl")
        others = self._manager.get_plugins() - {module}
        for name in hooks:
            if name not in shelves:
                raise TypeError(unknown("hook", name, shelves))
            for plugins in self._manager.subset_hook_caller(name, others)():
                shelves[name].add(plugins, origin)


def member_named(name: str, task: Task) -> Task:
    """`FAMILY:MEMBER` names one of the tasks that a plugin stands for. Any other is the task."""
    _, colon, member = name.partition(":")
    return task.member(member) if colon else task


def registry(*files: Path) -> Registry:
    """The installed plugins, and those in `files`, which are run again when they have changed."""
    contents = None
    with suppress(OSError):  # the registry says which file does not load
        contents = fingerprint(map(Path, files))
    return _registry(tuple(dict.fromkeys(Path(file).absolute() for file in files)), contents)


@lru_cache(maxsize=32)
def _registry(files: tuple[Path, ...], contents: str | None) -> Registry:
    return Registry(files)


def _import_file(file: Path) -> object:
    name = f"flowbench_local_{file.stem}"
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None:
        raise ImportError("it is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Not through the loader, whose cache misses an edit that keeps the file's size and second.
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module
