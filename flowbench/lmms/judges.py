"""Finds out from its source whether a task of lmms-eval sends answers to an outside service.

Nothing is imported, because importing can already connect. The search starts at the functions that
the task's config names, and follows every name that they use, from module to module. A judge that
only another task of the same module uses, or that is switched off, does not count.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from flowbench.lmms.source import Module

_CLIENTS = re.compile(
    r"(openai|anthropic|litellm|reka|sglang|aiohttp|httpx|google\.gen\w+"
    r"|requests\.(post|request|[Ss]ession)|urllib\.request\.Request"
    r"|lmms_eval\.llm_judge|lmms_eval\.verifiers\.build_\w+)\b"
)


@dataclass(frozen=True)
class _Name:
    """A dotted name as it is written in a module. The empty name stands for importing it."""

    file: Path
    dotted: str = ""


def find_judge(config: Mapping[str, Any], package: Path) -> Path | None:
    """A file in which the task may call a judge, if there is one.

    `config` was loaded in lmms-eval's "simple" mode, and `package` is lmms-eval's folder.
    """
    read_module = cache(Module.read)
    pending, seen = list(_functions(config, package)), set()
    while pending:
        name = pending.pop()
        if name in seen:
            continue
        seen.add(name)
        module = read_module(name.file)
        head, _, rest = name.dotted.partition(".")
        pending += [_Name(name.file, used) for used in {"", *module.uses[head]}]
        if name.dotted.endswith((".post", ".completions.create")) and not module.imports[head]:
            return name.file  # a method of a session or a client
        for imported in module.imports[head]:
            target = f"{imported}.{rest}" if rest else imported
            if _CLIENTS.match(target):
                return name.file
            pending += _resolve(target, name.file, package)
        for imported in module.imports["*"] if head else ():
            pending += _resolve(f"{imported}.{name.dotted}", name.file, package)
    return None


def _functions(value: Any, package: Path) -> Iterator[_Name]:
    """What the `!function` tags of a config name. In simple mode they stay YAML nodes."""
    if getattr(value, "tag", None) == "!function":
        yield from _resolve(value.value, Path(value.start_mark.name), package)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _functions(item, package)


def _resolve(dotted: str, origin: Path, package: Path) -> list[_Name]:
    """Where a name that `origin` imports is defined. Other libraries' names give nothing."""
    relative = dotted.lstrip(".")
    if level := len(dotted) - len(relative):
        folders = [origin.parents[level - 1]]
    else:  # some tasks put their own folders on the path
        inside = [folder for folder in origin.parents if package in folder.parents]
        is_own = relative.startswith(f"{package.name}.")
        folders = [package.parent] if is_own else [origin.parent, *inside]
    parts = relative.split(".")
    for folder in folders:
        for depth in range(len(parts), -1 if level else 0, -1):
            path = folder.joinpath(*parts[:depth])
            for file in (Path(f"{path}.py"), path / "__init__.py"):
                if file.is_file():
                    return [_Name(file.resolve(), ".".join(parts[depth:]))]
    return []
