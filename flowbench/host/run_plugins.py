"""The task and the probe that made a saved run, if they are at hand."""

from contextlib import suppress

from flowbench.errors import FlowbenchError
from flowbench.host.probe import Probe
from flowbench.host.registry import registry
from flowbench.host.task import Task
from flowbench.results.run import Run


def task_of(run: Run) -> Task | None:
    """The run's task, if it is installed and can give its metrics without its data."""
    with suppress(FlowbenchError):
        task = registry(*run.load).task(run.manifest.task, run.manifest.task_options)
        return None if task.metrics_need_data else task
    return None


def probe_of(run: Run) -> Probe | None:
    with suppress(FlowbenchError):
        probe = registry(*run.load).probes[run.manifest.plugin]
        return probe.configure(run.manifest.plugin_options)
    return None
