"""Hashes of code, by which a run notices that its probe, task or adapter has changed.

A class in a module is known by its source files. One in a notebook, a script or a function has no
file of its own, so it is known by its compiled functions and by the values that they refer to.
"""

import dis
import pickle
import secrets
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import xxhash

from flowbench.errors import UsageError
from flowbench.host.probe import Probe
from flowbench.host.task import Task
from flowbench.inputs.fingerprint import tensor_fingerprint
from flowbench.inputs.options import Plugin
from flowbench.inputs.source_files import SourceFiles
from flowbench.model.adapter import Adapter

_HOST_CLASSES = {*Probe.__mro__, *Task.__mro__, *Adapter.__mro__}
_HEAP_TYPE = 1 << 9
"""The flag of a class that is made at run time, as all classes written in Python are."""


def code_fingerprint(kind: type[Plugin], state: object = None) -> str:
    """A hash of a plugin class with its bases, and of any `state` beside its options."""
    digest = xxhash.xxh3_64()
    for base in kind.__mro__:
        if base not in _HOST_CLASSES:
            # A base that is no plugin, such as a mixin, has not noted its own files.
            files = vars(base).get("__source_files__", kind.__source_files__)
            if files.file and _is_in_module(base, files.module):
                digest.update(repr((base.__qualname__, files.read([files.file]))).encode())
            else:
                digest.update(value_fingerprint(base, files).encode())
    if state:
        digest.update(value_fingerprint(state, kind.__source_files__).encode())
    return digest.hexdigest()


def value_fingerprint(value: object, files: SourceFiles | None = None) -> str:
    """A hash of any object. What cannot be hashed gets a new one each time, and is never reused."""
    digest = xxhash.xxh3_64()
    try:
        _Hasher(digest, files or SourceFiles("__main__")).dump(value)
    except UsageError:
        raise
    except Exception:  # such as an open file, or a list that holds itself
        return secrets.token_hex(8)
    return digest.hexdigest()


def options_of(plugin: Plugin, **selection: Any) -> dict[str, Any]:
    """A plugin's options as JSON. One that is no JSON, such as an array, stands as its hash."""

    def stand_in(value: object) -> str:
        return f"<{type(value).__name__} {value_fingerprint(value, plugin.__source_files__)}>"

    return plugin.model_dump(mode="json", fallback=stand_in, **selection)


class _Hasher(pickle.Pickler):
    """Pickle walks through any data. This adds code, and leaves out what differs by process."""

    def __init__(self, digest: xxhash.xxh3_64, files: SourceFiles) -> None:
        super().__init__(SimpleNamespace(write=digest.update), protocol=4)
        self.fast = True  # no notes on which equal objects are one and the same
        self._files = files
        self._seen: set[object] = set()

    def persistent_id(self, value: Any) -> Any:
        """What stands for the value, or None for data that pickle takes as it is."""
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):
            return tensor_fingerprint(value)
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, ModuleType):
            return value.__name__, self._own_source(value.__name__)
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_exceptiontable
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, cached_property):
            return [value.func]
        if isinstance(value, type | FunctionType):
            return self._definition(value)
        if hasattr(type(value), "__wrapped__") or "__wrapped__" in getattr(value, "__dict__", ()):
            return [value.__wrapped__]  # a static or class method, or a cached function
        return None

    def _definition(self, value: type | FunctionType) -> Any:
        if value in self._seen:
            return [value.__qualname__]
        self._seen.add(value)
        module = sys.modules.get(value.__module__)
        is_built_in = isinstance(value, type) and not value.__flags__ & _HEAP_TYPE
        if is_built_in or _is_in_module(value, module):
            return value.__module__, value.__qualname__, self._own_source(value.__module__)
        if isinstance(value, type):
            return value.__bases__, {
                name: member
                for name, member in vars(value).items()
                if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
            }
        defaults = value.__defaults__, value.__kwdefaults__
        return value.__code__, defaults, list(self._referred_to(value))

    def _referred_to(self, function: FunctionType) -> Iterator[object]:
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the variable has no value yet
                yield cell.cell_contents
        for step in _instructions(function.__code__):
            if step.opname == "LOAD_GLOBAL":
                yield function.__globals__.get(step.argval)
            elif step.opname == "IMPORT_NAME":
                yield self._own_source(step.argval)

    def _own_source(self, module_name: str) -> list[bytes]:
        """Through a package's name, any of its modules may be reached."""
        file = self._files.find(module_name)
        if file is None:
            return []
        files: list[Path] = [*file.parent.rglob("*.py")] if file.stem == "__init__" else [file]
        return self._files.read(files)


def _is_in_module(definition: type | FunctionType, module: ModuleType | None) -> bool:
    """Whether importing a module is all that it takes to get this class or function."""
    if module is None or module.__name__ == "__main__":
        return False
    found: object = module
    for name in definition.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is definition


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
