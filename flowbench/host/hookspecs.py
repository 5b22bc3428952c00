"""The three hooks. A plugin package implements any of them and returns classes."""

from collections.abc import Iterable

import pluggy

from flowbench.host.probe import Probe
from flowbench.host.task import Task
from flowbench.model.adapter import Adapter

hookspec = pluggy.HookspecMarker("flowbench")
hookimpl = pluggy.HookimplMarker("flowbench")
"""Marks a plugin's `flowbench_probes`, `flowbench_tasks` or `flowbench_models` function."""


@hookspec
def flowbench_models() -> Iterable[type[Adapter]]:
    """Adapters for model families."""
    return ()


@hookspec
def flowbench_tasks() -> Iterable[type[Task]]:
    """Benchmarks."""
    return ()


@hookspec
def flowbench_probes() -> Iterable[type[Probe]]:
    """Methods that measure or change how a model uses the picture."""
    return ()
