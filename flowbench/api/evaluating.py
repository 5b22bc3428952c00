"""`evaluate`, `ask` and `score`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from PIL import Image

from flowbench.api.publishing import publish
from flowbench.api.studies import AnyProbe, AnyTask, Options, PathLike, run_study
from flowbench.errors import UsageError
from flowbench.inputs.sample import Sample
from flowbench.model.checkpoint import DEFAULT_MODEL
from flowbench.results.records import Keep, checked_settings
from flowbench.results.run import Run
from flowbench.runner.in_memory import picture_reader, sample_reader
from flowbench.runner.scoring import score_answers

if TYPE_CHECKING:
    from flowbench.model.model import Model

Sweep = Mapping[str, Sequence[Any]]


@overload
def evaluate(
    plugin: AnyProbe, task: AnyTask | Iterable[Sample], *, sweep: None = None, **settings: Any
) -> Run: ...


@overload
def evaluate(
    plugin: AnyProbe | Sequence[AnyProbe],
    task: AnyTask | Sequence[AnyTask] | Iterable[Sample],
    *,
    sweep: Sweep | None = None,
    **settings: Any,
) -> list[Run]: ...


def evaluate(  # type: ignore[misc]  # the overloads leave out the keywords
    plugin: AnyProbe | Sequence[AnyProbe],
    task: AnyTask | Sequence[AnyTask] | Iterable[Sample],
    *,
    model: PathLike | Model = DEFAULT_MODEL,
    under: AnyProbe | None = None,
    sweep: Sweep | None = None,
    data: PathLike | Mapping[str, PathLike] | None = None,
    out: PathLike | None = None,
    fresh: bool = False,
    limit: int | None = None,
    until_kept: int | Mapping[str, int] | None = None,
    seed: int = 0,
    keep: Keep | Mapping[str, Keep] | None = None,
    dtype: str | None = None,
    device: str | None = None,
    workers: int = 1,
    cluster: str | None = None,
    batch_size: int | None = None,
    memory: float | None = None,
    plugin_options: Options = None,
    task_options: Options = None,
    model_options: Options = None,
    load: Iterable[PathLike] = (),
    quiet: bool = False,
) -> Run | list[Run]:
    """Run a probe on a task, as `flowbench eval` does. `model` may come from `load_model`.

    A probe or a task is a name, a class or an object. In place of a task, give a list of `Sample`s
    or a `datasets.Dataset`. With a list of probes or of tasks, or a `sweep`, it returns a list.

    A sample that fails raises nothing: see `summary.n_failed`.
    """
    reader = sample_reader(task)
    return _evaluate(
        plugin,
        "custom" if reader else task,
        reader=reader,
        model=model,
        under=under,
        sweep=sweep,
        data=data,
        out=out,
        fresh=fresh,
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
        task_options=task_options,
        model_options=model_options,
        load=load,
        quiet=quiet,
    )


@overload
def ask(
    file: PathLike | Image.Image,
    question: str,
    plugin: AnyProbe = ...,
    *,
    sweep: None = None,
    **settings: Any,
) -> Run: ...


@overload
def ask(
    file: PathLike | Image.Image,
    question: str,
    plugin: AnyProbe | Sequence[AnyProbe] = ...,
    **settings: Any,
) -> list[Run]: ...


def ask(
    file: PathLike | Image.Image,
    question: str,
    plugin: AnyProbe | Sequence[AnyProbe] = "baseline",
    *,
    answer: str | None = None,
    box: Sequence[float] | None = None,
    name: str | None = None,
    task_options: Options = None,
    **settings: Any,
) -> Run | list[Run]:
    """One question on a picture or a video. `box` and `name` are the object's.

    `settings` are the keywords of `evaluate`.
    """
    if not isinstance(question, str):
        raise UsageError(
            f"The question is one text, not a {type(question).__name__}. The model's chat template "
            "is put around it."
        )
    if not isinstance(file, str | Path | Image.Image):
        raise UsageError(f"ask takes a file or a PIL picture, not a {type(file).__name__}.")
    if isinstance(file, Image.Image):
        settings["reader"], path = picture_reader(file), Path("a picture in memory")
    else:
        path = Path(file).absolute()
    given = {"answer": answer, "box": box, "object": name}
    options = {"file": path, "question": question, **(task_options or {})}
    options |= {key: value for key, value in given.items() if value is not None}
    settings["keep"] = settings.get("keep") or "all"
    return _evaluate(plugin, "ask", task_options=options, **settings)


def score(
    task: str,
    predictions: PathLike,
    *,
    data: PathLike | None = None,
    out: PathLike | None = None,
    fresh: bool = False,
    task_options: Options = None,
    load: Iterable[PathLike] = (),
) -> Run:
    """Score a file of saved answers, as `flowbench score` does. It needs no model."""
    settings = checked_settings(
        plugin="score", task=task, model=None, data=data, task_options=task_options, load=list(load)
    )
    folder = None if out is None else Path(out)
    [run] = publish(score_answers(settings, Path(predictions), folder, fresh=fresh))
    return run


def _evaluate(plugin: Any, task: Any, **settings: Any) -> Run | list[Run]:
    probes, tasks = _listed(plugin), _listed(task)
    is_one = probes is None and tasks is None and settings.get("sweep") is None
    runs = list(
        run_study(
            [plugin] if probes is None else probes, [task] if tasks is None else tasks, **settings
        )
    )
    return runs[0] if is_one else runs


def _listed(given: Any) -> Sequence[Any] | None:
    """A list, or names with commas between as on the command line. None for a single one."""
    if isinstance(given, str):
        return given.split(",") if "," in given else None
    return given if isinstance(given, Sequence) else None
