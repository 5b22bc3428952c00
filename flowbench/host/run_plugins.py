"""The task and the probe that made a saved run, if they are at hand."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from flowbench.errors import FlowbenchError
from flowbench.host.probe import Probe
from flowbench.host.registry import registry
from flowbench.host.task import Task
from flowbench.results.run import Run


def task_of(run: Run) -> Task | None:
    """The run's task, if it is at hand and can give its metrics without its data."""
    task = next((plugin for plugin in run.plugins if isinstance(plugin, Task)), None)
    with suppress(FlowbenchError):
        task = task or registry(*run.load).task(run.manifest.task, run.manifest.task_options)
    return None if task is None or task.metrics_need_data else task


def probe_of(run: Run) -> Probe | None:
    given = next((plugin for plugin in run.plugins if isinstance(plugin, Probe)), None)
    return given or _registered_probe(run, run.manifest.plugin, run.manifest.plugin_options)


def method_of(run: Run) -> Probe | None:
    """The method that the run was made under, if any."""
    name = run.manifest.under
    return _registered_probe(run, name, run.manifest.under_options) if name else None


def _registered_probe(run: Run, name: str, options: Mapping[str, Any]) -> Probe | None:
    with suppress(FlowbenchError):
        return registry(*run.load).probes[name].configure(options)
    return None
