"""Checks all the runs of a study, and then makes them on one load of the model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flowbench.api.publishing import publish
from flowbench.errors import UsageError
from flowbench.host.catalogue import Catalogue
from flowbench.host.probe import Probe
from flowbench.host.registry import registry
from flowbench.host.task import Task
from flowbench.host.weights import checkpoint_now, is_as_loaded
from flowbench.model.checkpoint import DEFAULT_MODEL
from flowbench.results.files import MANIFEST
from flowbench.results.records import Keep, Settings
from flowbench.results.run import Run
from flowbench.runner.folder import refuse_foreign_folder
from flowbench.runner.in_memory import SampleReader
from flowbench.runner.job import Job, plan_jobs
from flowbench.runner.loop import run_jobs
from flowbench.runner.open_run import reusable_run
from flowbench.runner.pool import LocalPool, Pool
from flowbench.runner.ray_pool import RayPool
from flowbench.runner.study import Planned, Study

if TYPE_CHECKING:
    from flowbench.model.model import Model

Options = Mapping[str, Any] | None
PathLike = Path | str
AnyProbe = str | Probe | type[Probe]
AnyTask = str | Task | type[Task]


def run_study(
    probes: Iterable[AnyProbe],
    tasks: Iterable[AnyTask],
    *,
    reader: SampleReader | None = None,
    model: PathLike | Model = DEFAULT_MODEL,
    under: AnyProbe | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    data: PathLike | Mapping[str, PathLike] | None = None,
    keep: Keep | Mapping[str, Keep] | None = None,
    until_kept: int | Mapping[str, int] | None = None,
    plugin_options: Options = None,
    task_options: Options = None,
    load: Iterable[PathLike] = (),
    out: PathLike | None = None,
    fresh: bool = False,
    workers: int = 1,
    cluster: str | None = None,
    quiet: bool = False,
    **shared: Any,
) -> Iterator[Run]:
    """Gives each run as it ends. `shared` holds the other fields of `Settings`."""
    if unknown_keywords := shared.keys() - Settings.model_fields.keys():
        raise TypeError(f"Unknown keyword: {', '.join(sorted(unknown_keywords))}")
    if workers < 1:
        raise UsageError("--workers must be at least 1.")
    if reader and data:
        raise UsageError("The samples are given in memory, so `data` would not be read.")
    is_spread, files = workers > 1 or bool(cluster), [Path(file).absolute() for file in load]
    loaded = _loaded_model(model, is_spread, shared)
    catalogue = Catalogue(registry(*files))
    study = Study(
        catalogue,
        probes=[catalogue.probes.add(probe) for probe in probes],
        tasks=[catalogue.tasks.add(task) for task in tasks],
        under=None if under is None else catalogue.probes.add(under),
        plugin_options=plugin_options or {},
        task_options=task_options or {},
        sweep=sweep or {},
        by_task={"data": data},
        by_probe={"keep": keep, "until_kept": until_kept},
        shared=shared
        | {
            "load": files,
            "model": str(model),
            "dtype": loaded.dtype if loaded else shared.get("dtype"),
        },
    )
    planned = study.passes()
    passes = _plan(planned, catalogue, loaded, reader)
    if is_spread and (objects := [what for jobs in passes for j in jobs for what in j.in_memory]):
        raise UsageError(
            f"Several workers cannot be given {objects[0]}, which only this process has. Use one "
            "worker, or put plugins in a file for `load` and samples in a table for `data`."
        )
    folders = [
        [None if out is None else Path(out, run.subfolder) for run in runs] for runs in planned
    ]
    if out is not None and folders[0][0] != Path(out) and Path(out, MANIFEST).exists():
        raise UsageError(f"{out} is one run's folder, and these are several. Choose another --out.")

    pool: Pool = RayPool(workers, cluster) if is_spread else LocalPool(loaded)
    with closing(pool):
        for jobs, paths in zip(passes[1:], folders[1:], strict=True):
            _check_folders(jobs, paths, pool, fresh)  # now, and not hours later
        for jobs, paths in zip(passes, folders, strict=True):
            yield from publish(run_jobs(jobs, pool, paths, fresh=fresh, quiet=quiet))


def _loaded_model(
    model: PathLike | Model, is_spread: bool, settings: Mapping[str, Any]
) -> Model | None:
    if isinstance(model, str | Path):
        return None
    from flowbench.model.model import Model

    if not isinstance(model, Model):
        raise UsageError(
            f"`model` is a name, a folder or what load_model gives, not a {type(model).__name__}. "
            "Wrap a loaded model first: load_model(module, processor=processor)"
        )
    if is_spread or any(settings.get(key) for key in ("model_options", "dtype", "device")):
        raise UsageError(
            "A loaded model has its options, dtype and device, and runs in one worker."
        )
    return model


def _plan(
    planned: Sequence[Sequence[Planned]],
    catalogue: Catalogue,
    loaded: Model | None,
    reader: SampleReader | None,
) -> list[list[Job]]:
    checkpoint, in_memory = loaded.checkpoint if loaded else None, []
    if loaded and not is_as_loaded(loaded):
        checkpoint, in_memory = checkpoint_now(loaded), ["the model"]
    passes = []
    for runs in planned:
        jobs = plan_jobs([run.settings for run in runs], catalogue, checkpoint, reader)
        passes.append([replace(job, in_memory=[*job.in_memory, *in_memory]) for job in jobs])
        checkpoint = jobs[0].checkpoint
    return passes


def _check_folders(
    jobs: Sequence[Job], paths: Sequence[Path | None], pool: Pool, fresh: bool
) -> None:
    for job, path in zip(jobs, paths, strict=True):
        if path is not None:
            refuse_foreign_folder(path)
            if not fresh:
                reusable_run(path, job, pool)
