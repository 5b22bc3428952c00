"""The commands' arguments and help."""

from argparse import ArgumentParser
from importlib.metadata import version
from pathlib import Path
from typing import Any

from flowbench.model.checkpoint import DEFAULT_MODEL, DTYPES


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="flowbench",
        description="See how a vision-language model uses the picture, and change it.",
        epilog="Start with: flowbench eval --plugin aif --task demo",
    )
    parser.add_argument("--version", action="version", version=version("flowbench-mllm"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    for name, about, add_arguments in (
        ("eval", "Run probes on one or more tasks.", _eval_arguments),
        ("ask", "Ask one question about a picture or a video.", _ask_arguments),
        ("score", "Score saved answers, with no model.", _score_arguments),
        ("list", "Show the plugins, where they come from, and their options.", _list_arguments),
        (
            "report",
            "Make the page and figures of one run, or of several side by side.",
            _report_arguments,
        ),
        (
            "compare",
            "Compare runs on their common samples, each with the first.",
            _compare_arguments,
        ),
        (
            "check",
            "Check a model and its adapter against the literal definitions.",
            _model_arguments,
        ),
        (
            "lmms-tasks",
            "Write our tasks for lmms-eval's --include_path, and print the folder.",
            _lmms_tasks_arguments,
        ),
    ):
        command = commands.add_parser(name, help=about, description=about)
        _repeatable(command, "--load", "FILE.py", "a local plugin file", type=Path)
        command.add_argument("--debug", action="store_true", help="show tracebacks")
        add_arguments(command)
    return parser


def _eval_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    about = "the probe (see `flowbench list`); repeat it, or use commas, for several on one pass"
    _repeatable(parser, "--plugin", "NAME", about, required=True)
    _repeatable(parser, "--task", "NAME", "repeat it, or use commas, for several", required=True)
    _repeatable(
        parser,
        "--data",
        "PATH",
        "the task's files, in place of the hub; TASK=PATH for one of several",
    )
    add("--limit", type=int, metavar="N", help="the first N samples only")
    about = "stop when N samples have passed the filter; PLUGIN=N for one of several"
    _repeatable(parser, "--until-kept", "N", about)
    about = "which samples are probed (default: the probe's); PLUGIN=WHICH for one of several"
    _repeatable(parser, "--keep", "{correct,wrong,all}", about)
    add("--workers", type=int, default=1, metavar="N", help="model replicas, on Ray")
    add("--cluster", metavar="ADDRESS", help="join this Ray cluster, in place of starting one")
    add(
        "--batch-size",
        type=int,
        metavar="N",
        help="most samples at once (default: 32; on a GPU, up to 128 on 32 pictures)",
    )
    _run_arguments(parser)


def _ask_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="IMAGE_OR_VIDEO")
    add("question", metavar="QUESTION")
    _repeatable(parser, "--plugin", "NAME", "the probe, or several (default: baseline)")
    add("--answer", help="the right answer")
    add(
        "--box", type=float, nargs=4, metavar=("X1", "Y1", "X2", "Y2"), help="the object, in pixels"
    )
    add("--name", help="the object's name (default: the answer)")
    add("--keep", choices=("correct", "wrong", "all"), help="when it is probed (default: all)")
    _run_arguments(parser)


def _score_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--task", required=True, metavar="NAME", help="whose metric is used")
    add(
        "--predictions",
        required=True,
        type=Path,
        metavar="FILE",
        help="the answers, as LLaVA's scripts, lmms-eval's --log_samples, VLMEvalKit's workbooks "
        "or COCO results have them; or rows with id, prediction and optionally references",
    )
    add("--data", type=Path, metavar="PATH", help="the task's files, in place of the hub")
    _task_arguments(parser)


def _list_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="explain the options of these")


def _report_arguments(parser: ArgumentParser) -> None:
    _saved_runs_arguments(parser)
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FOLDER",
        help="default: the run's folder, or runs/report for several",
    )
    _repeatable(parser, "--sample", "ID", "draw this sample's patches as a PNG too")


def _compare_arguments(parser: ArgumentParser) -> None:
    _saved_runs_arguments(parser)
    parser.add_argument(
        "--format",
        choices=("table", "markdown", "csv", "latex"),
        default="table",
        help="default: table",
    )


def _lmms_tasks_arguments(parser: ArgumentParser) -> None:
    _repeatable(parser, "--data", "TASK=PATH", "a task's local files")
    _repeatable(parser, "-T", "TASK.KEY=VALUE", "an option of a task", dest="task_options")


def _saved_runs_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN")
    _repeatable(
        parser,
        "--metric",
        "NAME",
        "compare in this metric, or TASK.NAME for one task's; repeat it, or use commas, for "
        "several (default: all)",
    )


def _task_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FOLDER",
        help="default: a folder under runs/, named for the settings",
    )
    parser.add_argument(
        "--fresh",
        action="store_true",
        help="start again, in place of the run that the folder holds",
    )
    _options(parser, "-T", "task")


def _run_arguments(parser: ArgumentParser) -> None:
    about = "a run for each value of an option of a probe or a task, as in aif.ratio=0.1,0.3"
    _repeatable(parser, "--sweep", "NAME.KEY=A,B", about)
    parser.add_argument(
        "--under", metavar="METHOD", help="probe the model as this method changes it, such as aif"
    )
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="for subsets and random controls"
    )
    parser.add_argument(
        "--memory",
        type=float,
        metavar="GIB",
        help="the budget beside the weights (default: 4 on a CPU, 80%% of the rest of a GPU)",
    )
    _task_arguments(parser)
    _options(parser, "-P", "plugin")
    _model_arguments(parser)


def _model_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", default=DEFAULT_MODEL, metavar="ID_OR_FOLDER", help="default: %(default)s")
    add("--dtype", choices=DTYPES, help="default: mixed on a GPU, float32 on a CPU")
    add("--device", metavar="D", help="cpu, cuda, cuda:N, or auto to spread the model over GPUs")
    _options(parser, "-M", "model")


def _options(parser: ArgumentParser, flag: str, kind: str) -> None:
    about = f"an option of the {kind}" + (
        "" if kind == "model" else "; NAME.KEY for one of several"
    )
    _repeatable(parser, flag, "KEY=VALUE", about, dest=f"{kind}_options")


def _repeatable(parser: ArgumentParser, flag: str, metavar: str, about: str, **more: Any) -> None:
    parser.add_argument(flag, action="append", default=[], metavar=metavar, help=about, **more)
