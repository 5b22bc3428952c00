"""The commands, for Python."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from flowbench.errors import UsageError
from flowbench.host.registry import registry
from flowbench.inputs.options import describe_faults
from flowbench.model.checkpoint import DEFAULT_MODEL
from flowbench.results.records import Keep, Settings
from flowbench.results.run import Run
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
    settings = dict(locals())
    del settings["task"], settings["data"], settings["task_options"]
    [run] = evaluate_tasks([(task, data, task_options)], **settings)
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
    """Each task with its data and options, on one load of the model. All are checked first."""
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
            inside = folder_name(job.settings.task) if len(jobs) > 1 else ""
            yield run_job(job, pool, None if out is None else Path(out, inside), quiet=quiet)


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
    """Score saved answers: rows with `id`, `prediction` and, if there is no data, `references`."""
    settings = _settings(
        plugin="score", task=task, model=None, data=data, task_options=task_options, load=list(load)
    )
    return score_answers(settings, Path(predictions), None if out is None else Path(out))


def _settings(*, data: PathLike | None, model: str | None, **fields: Any) -> Settings:
    given = {key: value for key, value in fields.items() if value is not None}
    try:
        return Settings(model=model, data=None if data is None else Path(data).absolute(), **given)
    except ValidationError as error:
        raise UsageError(f"Wrong setting: {describe_faults(error, given)}") from None
