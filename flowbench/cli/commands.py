"""What each command does. Each imports what it needs, so that the others start quickly."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from flowbench.errors import UsageError
from flowbench.host.registry import registry
from flowbench.inputs.options import parse_options
from flowbench.report import terminal
from flowbench.report.cells import printable
from flowbench.results.run import Run


def evaluate(task: list[str], data: list[str], task_options: list[str], **arguments: Any) -> int:
    from flowbench.api import evaluate_tasks

    names = _split_at_commas(task)
    folders, options = _data_by_task(names, data), _options_by_task(names, task_options)
    tasks = [(name, folders.get(name), options[name]) for name in names]
    return _show(evaluate_tasks(tasks, quiet=False, **_with_parsed_options(arguments)))


def ask(**arguments: Any) -> int:
    from flowbench import api

    return _show([api.ask(quiet=True, **_with_parsed_options(arguments))])


def score(**arguments: Any) -> int:
    from flowbench import api

    return _show([api.score(**_with_parsed_options(arguments))])


def list_plugins(names: list[str], load: list[Path]) -> int:
    from flowbench.cli.listing import show_plugins

    show_plugins(registry(*load), names)
    return 0


def report(
    runs: list[Path], out: Path | None, sample: list[str], metric: list[str], load: list[Path]
) -> int:
    from flowbench.api import load_run
    from flowbench.report.files import write_report

    if metric and len(runs) == 1:
        raise UsageError("--metric chooses what several runs are compared in. Give two or more.")
    opened = [load_run(folder, load=load) for folder in runs]
    out = out or (runs[0] if len(runs) == 1 else Path("runs/report"))
    print(write_report(opened, out, sample, _split_at_commas(metric)))
    return 0


def compare(runs: list[Path], format: str, metric: list[str], load: list[Path]) -> int:
    from flowbench.api import load_run
    from flowbench.report.comparison.results import compare_runs
    from flowbench.report.comparison.tables import comparison_tables, flat_table
    from flowbench.report.export import as_csv, as_latex, as_markdown

    if len(runs) < 2:
        raise UsageError("compare takes two or more runs.")
    opened = [load_run(folder, load=load) for folder in runs]
    comparisons = compare_runs(opened, _split_at_commas(metric))
    if format == "table":
        terminal.show_pieces(comparison_tables(comparisons))
    elif format == "csv":
        table = flat_table(comparisons)
        print(as_csv(table), end="")
        print(printable(table.caption), file=sys.stderr)
    else:
        export = as_markdown if format == "markdown" else as_latex
        print("\n".join(map(export, comparison_tables(comparisons))), end="")
    return 0


def check(model: str, model_options: list[str], dtype: str | None, **arguments: Any) -> int:
    options = parse_options(model_options)
    checkpoint = registry(*arguments["load"]).checkpoint(model, options)

    from flowbench.model.loading import load_checkpoint
    from flowbench.testing import check_model, results_table

    loaded = load_checkpoint(checkpoint, dtype, arguments["device"], None)
    results = check_model(loaded, quiet=False)
    terminal.show_pieces([results_table(results, model)])
    return 0 if all(result.passed for result in results) else 1


def lmms_tasks(data: list[str], task_options: list[str], load: list[Path]) -> int:
    from flowbench.lmms.our_tasks import write_tasks

    plugins = registry(*load).tasks
    names = [name for name in plugins.names if plugins[name].is_benchmark]
    print(write_tasks(_data_by_task(names, data), _options_by_task(names, task_options), load))
    return 0


COMMANDS: Mapping[str, Callable[..., int]] = {
    "eval": evaluate,
    "ask": ask,
    "score": score,
    "list": list_plugins,
    "report": report,
    "compare": compare,
    "check": check,
    "lmms-tasks": lmms_tasks,
}


def _show(runs: Iterable[Run]) -> int:
    """Print each run as it ends. Gives the exit status: 1 if any sample failed."""
    status = 0
    for run in runs:
        terminal.show_run(run)
        status |= run.summary.n_failed > 0
    return status


def _split_at_commas(given: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name for names in given for name in names.split(",")))


def _with_parsed_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: parse_options(value) if key.endswith("_options") else value
        for key, value in arguments.items()
    }


def _data_by_task(names: Sequence[str], given: Iterable[str]) -> dict[str, Path]:
    folders = {}
    for entry in given:
        name, equals, path = entry.partition("=")
        if equals and name in names:
            folders[name] = Path(path)
        elif len(names) == 1:
            folders[names[0]] = Path(entry)
        else:
            raise UsageError(f"With several tasks, write --data TASK=PATH, not --data {entry}.")
    return folders


def _options_by_task(names: Sequence[str], pairs: Iterable[str]) -> dict[str, dict[str, Any]]:
    """KEY is for every task, and TASK.KEY for one."""
    options = parse_options(pairs)
    by_task: dict[str, dict[str, Any]] = {name: {} for name in names}
    for key in sorted(options, key=lambda key: "." in key):
        name, _, option = key.rpartition(".")
        if name and name not in by_task:
            raise UsageError(f"-T {key}: {name!r} is not among the tasks: {', '.join(names)}.")
        for owner in [name] if name else names:
            by_task[owner][option] = options[key]
    return by_task
