"""The commands, for Python. They have the runner write a folder, and publish it as a report."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from flowbench.errors import UsageError
from flowbench.host.registry import registry
from flowbench.host.summary import summarise_saved
from flowbench.inputs.options import describe_faults
from flowbench.model.checkpoint import DEFAULT_MODEL
from flowbench.report.files import write_report
from flowbench.report.page import render_frame
from flowbench.results.files import PAGE
from flowbench.results.records import Keep, Settings
from flowbench.results.run import Run, read_manifest, read_records
from flowbench.runner.job import plan_job
from flowbench.runner.loop import run_job
from flowbench.runner.manifest import folder_name
from flowbench.runner.pool import LocalPool, Pool
from flowbench.runner.ray_pool import RayPool
from flowbench.runner.scoring import score_answers

if TYPE_CHECKING:
    from flowbench.model.model import Model

Options = Mapping[str, Any] | None
PathLike = Path | str


def load_model(
    model: PathLike = DEFAULT_MODEL,
    *,
    dtype: str | None = None,
    device: str | None = None,
    memory: float | None = None,
    load: Iterable[Path] = (),
    **options: Any,
) -> Model:
    """Load a hub id or a folder. `options` are the adapter's; `memory` is a budget in GiB."""
    checkpoint = registry(*load).checkpoint(str(model), options)

    from flowbench.model.loading import load_checkpoint

    return load_checkpoint(checkpoint, dtype, device, memory)


def load_run(folder: PathLike, *, load: Iterable[PathLike] = ()) -> Run:
    """Open a run folder, finished or not. It needs no model."""
    folder = Path(folder)
    run = Run(folder, read_manifest(folder), read_records(folder), load=tuple(map(Path, load)))
    return _for_users(run)


def evaluate(
    plugin: str,
    task: str,
    *,
    model: PathLike | Model = DEFAULT_MODEL,
    data: PathLike | None = None,
    out: PathLike | None = None,
    limit: int | None = None,
    until_kept: int | None = None,
    seed: int = 0,
    keep: Keep | None = None,
    dtype: str | None = None,
    device: str | None = None,
    workers: int = 1,
    cluster: str | None = None,
    batch_size: int = 32,
    memory: float | None = None,
    plugin_options: Options = None,
    task_options: Options = None,
    model_options: Options = None,
    load: Iterable[PathLike] = (),
    quiet: bool = False,
) -> Run:
    """Run a probe on a task, as `flowbench eval` does. `model` may come from `load_model`.

    A sample that fails raises nothing: see `summary.n_failed`.
    """
    [run] = evaluate_tasks(
        [(task, data, task_options)],
        plugin=plugin,
        model=model,
        out=out,
        limit=limit,
        until_kept=until_kept,
        seed=seed,
        keep=keep,
        dtype=dtype,
        device=device,
        workers=workers,
        cluster=cluster,
        batch_size=batch_size,
        memory=memory,
        plugin_options=plugin_options,
        model_options=model_options,
        load=load,
        quiet=quiet,
    )
    return run


def evaluate_tasks(
    tasks: Sequence[tuple[str, PathLike | None, Options]],
    *,
    model: PathLike | Model,
    out: PathLike | None,
    workers: int,
    cluster: str | None,
    quiet: bool,
    **shared: Any,
) -> Iterator[Run]:
    """Run each task, given with its data and options, on one load of the model.

    All tasks are checked before the first runs. `shared` holds the other fields of `Settings`.
    """
    if workers < 1:
        raise UsageError("--workers must be at least 1.")
    loaded = None if isinstance(model, str | Path) else model
    if loaded and (
        workers > 1 or cluster or any(shared[k] for k in ("model_options", "dtype", "device"))
    ):
        raise UsageError(
            "A loaded model has its options, dtype and device, and runs in one worker."
        )
    shared["load"] = [Path(file).absolute() for file in shared["load"]]
    shared["keep"] = shared["keep"] or registry(*shared["load"]).probes[shared["plugin"]].keep
    checkpoint, jobs = loaded.checkpoint if loaded else None, []
    for task, data, options in tasks:
        settings = _settings(task=task, data=data, task_options=options, model=str(model), **shared)
        jobs.append(plan_job(settings, checkpoint))
        checkpoint = jobs[-1].checkpoint
    pool: Pool = RayPool(workers, cluster) if workers > 1 or cluster else LocalPool(loaded)
    with closing(pool):
        for job in jobs:
            subfolder = folder_name(job.settings.task) if len(jobs) > 1 else ""
            folder = None if out is None else Path(out, subfolder)
            yield publish(run_job(job, pool, folder, quiet=quiet))


def ask(
    file: PathLike,
    question: str,
    plugin: str = "baseline",
    *,
    answer: str | None = None,
    box: Sequence[float] | None = None,
    name: str | None = None,
    task_options: Options = None,
    **settings: Any,
) -> Run:
    """One question on a picture or a video. `box` and `name` are the object's."""
    given = {"answer": answer, "box": box, "object": name}
    options = {"file": Path(file).absolute(), "question": question, **(task_options or {})}
    options |= {key: value for key, value in given.items() if value is not None}
    settings["keep"] = settings.get("keep") or "all"
    return evaluate(plugin, "ask", task_options=options, **settings)


def score(
    task: str,
    predictions: PathLike,
    *,
    data: PathLike | None = None,
    out: PathLike | None = None,
    task_options: Options = None,
    load: Iterable[PathLike] = (),
) -> Run:
    """Score a file of saved answers, as `flowbench score` does. It needs no model."""
    settings = _settings(
        plugin="score", task=task, model=None, data=data, task_options=task_options, load=list(load)
    )
    return publish(score_answers(settings, Path(predictions), None if out is None else Path(out)))


def publish(writing: AbstractContextManager[Run]) -> Run:
    """Let the runner write a folder, and add the report while the folder is still locked."""
    with writing as written:
        run = _for_users(written)
        if not (run.folder / PAGE).exists():  # the runner removes a page that is out of date
            write_report([run], run.folder)
    return run


def _for_users(run: Run) -> Run:
    """The run, able to sum itself up and to show itself in a notebook."""
    return replace(run, summariser=summarise_saved, renderer=render_frame)


def _settings(*, data: PathLike | None, model: str | None, **fields: Any) -> Settings:
    given = {key: value for key, value in fields.items() if value is not None}
    try:
        return Settings(model=model, data=None if data is None else Path(data).absolute(), **given)
    except ValidationError as error:
        raise UsageError(f"Wrong setting: {describe_faults(error, given)}") from None
