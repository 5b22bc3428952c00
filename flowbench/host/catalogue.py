"""The probes and tasks of one command: the registry's, and classes or objects given in Python."""

from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from flowbench.errors import UsageError
from flowbench.host.code import code_fingerprint
from flowbench.host.probe import Probe
from flowbench.host.registry import Registry, Shelf, member_named
from flowbench.host.task import Task
from flowbench.inputs.options import Plugin

P = TypeVar("P", bound=Plugin)


class Choices(Generic[P]):
    """The plugins of one kind, by name. One that was given as an object hides its namesake."""

    def __init__(self, shelf: Shelf[P]) -> None:
        self._shelf = shelf
        self._classes: dict[str, type[P]] = {}
        self._objects: dict[str, P] = {}
        self._added: set[str] = set()

    def add(self, given: str | P | type[P]) -> str:
        """Gives the name by which it is known from here on."""
        name = given if isinstance(given, str) else self._add_object(given)
        if name in self._added:
            raise UsageError(
                f"{name} is given twice, and its options could not be told apart. For several "
                "values of an option, use --sweep. Different classes need different names."
            )
        self._added.add(name)
        return name

    def kind(self, name: str) -> type[P]:
        return self._classes.get(name) or self._shelf[name]

    def configure(self, name: str, options: Mapping[str, Any]) -> P:
        """A new object each time, since a run may leave its own state in it."""
        if name not in self._objects:
            return self.kind(name).configure(options)
        given = self._objects[name]
        if not options:
            return given.model_copy()
        own = {key: getattr(given, key) for key in given.model_fields_set}
        plugin = type(given).configure(own | dict(options))
        for key, value in self._state(name).items():
            setattr(plugin, key, value)
        return plugin

    def code(self, name: str) -> str:
        return code_fingerprint(self.kind(name), self._state(name))

    def is_registered(self, name: str) -> bool:
        """Whether another process can make the same plugin from its name and options."""
        registered = (entry.plugin for entry in self._shelf.entries)
        return self.kind(name) in registered and not self._state(name)

    def _add_object(self, given: P | type[P]) -> str:
        kind, base = given if isinstance(given, type) else type(given), self._shelf.base
        if not issubclass(kind, base):
            raise UsageError(
                f"A {self._shelf.kind} is a name, or a class or an object of flowbench."
                f"{base.__name__}, not {given!r:.80}."
            )
        if not hasattr(kind, "name"):
            raise UsageError(f'{kind.__name__} needs a name, as in: name = "mine"')
        self._classes[kind.name] = kind
        if not isinstance(given, type):
            self._objects[kind.name] = given
        return kind.name

    def _state(self, name: str) -> dict[str, Any]:
        """The private attributes that were set on a given object."""
        if name not in self._objects:
            return {}
        given = self._objects[name]
        return {
            key: value
            for key, value in (given.__pydantic_private__ or {}).items()
            if value is not given.__private_attributes__[key].default
        }


class TaskChoices(Choices[Task]):
    """A task's name may be FAMILY:MEMBER."""

    def kind(self, name: str) -> type[Task]:
        return super().kind(name.partition(":")[0])

    def configure(self, name: str, options: Mapping[str, Any]) -> Task:
        return member_named(name, super().configure(name, options))


class Catalogue:
    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.probes = Choices[Probe](registry.probes)
        self.tasks = TaskChoices(registry.tasks)
