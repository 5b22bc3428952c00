"""`flowbench list`."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

from flowbench.errors import UsageError
from flowbench.host.registry import Registry, Shelf
from flowbench.inputs.options import Plugin, unknown
from flowbench.report.terminal import show_pieces
from flowbench.results.pieces import Table


def show_plugins(plugins: Registry, names: Sequence[str]) -> None:
    shelves: dict[str, Shelf[Any]] = {
        "Probes (--plugin, -P)": plugins.probes,
        "Tasks (--task, -T)": plugins.tasks,
        "Adapters (chosen by --model, -M)": plugins.models,
    }
    if names:
        owners = {name: shelf for shelf in shelves.values() for name in shelf.names}
        show_pieces([options_table(_find(name, owners)) for name in names])
        return
    show_pieces([_shelf_table(title, shelf) for title, shelf in shelves.items()])
    print("`flowbench list NAME` explains the options. lmms-eval's tasks are lmms:NAME.")
    for shelf in shelves.values():
        for name in shelf.names:
            shelf[name]  # raises if two plugins have this name


def _find(name: str, owners: Mapping[str, Shelf[Any]]) -> type[Plugin]:
    name = name.partition(":")[0]
    if name not in owners:
        raise UsageError(unknown("plugin", name, owners))
    plugin: type[Plugin] = owners[name][name]
    return plugin


def options_table(plugin: type[Plugin]) -> Table:
    rows: list[list[Any]] = []
    for key, option in plugin.model_fields.items():
        about = option.description or _inherited_help(plugin, key)
        if get_origin(option.annotation) is Literal:
            about += f" One of: {', '.join(map(str, get_args(option.annotation)))}."
        default = option.get_default(call_default_factory=True)
        shown = "required" if option.is_required() else json.dumps(default, default=str)
        rows.append([key, shown, " ".join(about.split())])
    return Table(
        title=plugin.name,
        caption=plugin.about(),
        columns=["option", "default", "meaning"],
        rows=rows,
    )


def _inherited_help(plugin: type[Plugin], key: str) -> str:
    fields = (base.model_fields.get(key) for base in plugin.__mro__ if issubclass(base, Plugin))
    return next((field.description for field in fields if field and field.description), "")


def _shelf_table(title: str, shelf: Shelf[Any]) -> Table:
    rows: list[list[Any]] = [
        [
            entry.plugin.name,
            entry.plugin.about(),
            ", ".join(entry.plugin.model_fields),
            entry.origin.partition(" (")[0],
        ]
        for entry in shelf.entries
    ]
    return Table(title=title, columns=["name", "about", "options", "from"], rows=rows)
