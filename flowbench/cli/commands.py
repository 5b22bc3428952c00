"""What each command does. Each imports what it needs, so that the others start quickly."""

import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from flowbench.errors import FlowbenchError, UsageError
from flowbench.host.registry import registry
from flowbench.inputs.options import options_by_owner, parse_options, parse_sweeps
from flowbench.model import startup
from flowbench.report import terminal
from flowbench.report.cells import printable
from flowbench.results.run import Run


def evaluate(
    plugin: list[str],
    task: list[str],
    data: list[str],
    keep: list[str],
    until_kept: list[str],
    **arguments: Any,
) -> int:
    from flowbench.api.studies import run_study

    probes, tasks = _split_at_commas(plugin), _split_at_commas(task)
    runs = run_study(
        probes,
        tasks,
        data=_data_by_task(tasks, data),
        keep=_by_probe(probes, keep),
        until_kept=_by_probe(probes, until_kept),
        **_with_parsed_options(arguments),
    )
    finished = list(_printed(runs))
    if len(finished) > len(tasks):
        _show_comparison(finished, arguments["load"])
    return _exit_status(finished)


def ask(plugin: list[str], **arguments: Any) -> int:
    from flowbench import api

    probes = _split_at_commas(plugin) or ["baseline"]
    return _show(api.ask(plugin=probes, quiet=True, **_with_parsed_options(arguments)))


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
    loaded = startup.load(checkpoint, dtype, arguments["device"], None)

    from flowbench.testing import check_model, results_table

    results = check_model(loaded, quiet=False)
    terminal.show_pieces([results_table(results, model)])
    return 0 if all(result.passed for result in results) else 1


def lmms_tasks(data: list[str], task_options: list[str], load: list[Path]) -> int:
    from flowbench.lmms.our_tasks import write_tasks

    plugins = registry(*load).tasks
    names = [name for name in plugins.names if plugins[name].is_benchmark]
    options = options_by_owner(parse_options(task_options), names, "-T")
    print(write_tasks(_data_by_task(names, data), options, load))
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
    return _exit_status(list(_printed(runs)))


def _printed(runs: Iterable[Run]) -> Iterator[Run]:
    """Print each run as it ends."""
    for number, run in enumerate(runs):
        if number:
            print()
        terminal.show_run(run)
        yield run


def _exit_status(runs: Sequence[Run]) -> int:
    return int(any(run.summary.n_failed for run in runs))


def _show_comparison(runs: Sequence[Run], load: Sequence[Path]) -> None:
    """The table, if the runs' answers can differ; and the command that draws them side by side."""
    from flowbench.report.comparison.results import compare_runs
    from flowbench.report.comparison.tables import comparison_tables

    print()
    # Probes that only measure all record the same answers, unless the task or the method varies.
    setups = {(r.manifest.task, repr(r.manifest.task_options), r.summary.under) for r in runs}
    setups_vary = len(setups) > len({run.manifest.task for run in runs})
    if setups_vary or any(run.summary.baseline is not None for run in runs):
        with suppress(FlowbenchError):  # as a task's variants, runs may have no sample in common
            terminal.show_pieces(comparison_tables(compare_runs(runs)))
    words = [str(run.folder) for run in runs] + [f"--load={file}" for file in load]
    print(printable(f"Side by side: flowbench report {shlex.join(words)}"))


def _split_at_commas(given: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name for names in given for name in names.split(",")))


def _with_parsed_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    parsed = {key: parse_options(arguments[key]) for key in arguments if key.endswith("_options")}
    sweep = {"sweep": parse_sweeps(arguments["sweep"])} if "sweep" in arguments else {}
    return {**arguments, **parsed, **sweep}


def _by_probe(names: Sequence[str], given: Iterable[str]) -> dict[str, Any]:
    """VALUE is for every probe, and PLUGIN=VALUE for one. The settings check the values."""
    values: dict[str, str] = {}
    for entry in sorted(given, key=lambda entry: "=" in entry):
        name, _, value = entry.rpartition("=")
        values |= dict.fromkeys([name] if name else names, value)
    return values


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
