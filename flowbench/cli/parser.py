"""The commands' arguments and help."""

from argparse import ArgumentParser
from importlib.metadata import version
from pathlib import Path

from flowbench.model.checkpoint import DEFAULT_MODEL, DTYPES


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="flowbench",
        description="See how a vision-language model uses the picture, and change it.",
        epilog="Start with: flowbench eval --plugin aif --task demo",
    )
    parser.add_argument("--version", action="version", version=version("flowbench-mllm"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, about: str) -> ArgumentParser:
        own = commands.add_parser(name, help=about, description=about)
        own.add_argument(
            "--load",
            type=Path,
            action="append",
            default=[],
            metavar="FILE.py",
            help="a local plugin file",
        )
        own.add_argument("--debug", action="store_true", help="show tracebacks")
        return own

    add = (own := command("eval", "Run a probe on one or more tasks.")).add_argument
    add("--plugin", required=True, metavar="NAME", help="the probe; see `flowbench list`")
    add(
        "--task",
        required=True,
        action="append",
        metavar="NAME",
        help="repeat it, or use commas, for several",
    )
    add(
        "--data",
        action="append",
        default=[],
        metavar="PATH",
        help="the task's files, in place of the hub; TASK=PATH for one of several",
    )
    add("--limit", type=int, metavar="N", help="the first N samples only")
    add("--until-kept", type=int, metavar="N", help="stop when N samples have passed the filter")
    add(
        "--keep",
        choices=("correct", "wrong", "all"),
        help="which samples are probed (default: the probe's)",
    )
    add("--workers", type=int, default=1, metavar="N", help="model replicas, on Ray")
    add("--cluster", metavar="ADDRESS", help="join this Ray cluster, in place of starting one")
    add(
        "--batch-size", type=int, default=32, metavar="N", help="most samples at once (default: 32)"
    )
    _run_arguments(own)

    add = (own := command("ask", "Ask one question about a picture or a video.")).add_argument
    add("file", type=Path, metavar="IMAGE_OR_VIDEO")
    add("question", metavar="QUESTION")
    add("--plugin", default="baseline", metavar="NAME", help="the probe (default: baseline)")
    add("--answer", help="the right answer")
    add(
        "--box", type=float, nargs=4, metavar=("X1", "Y1", "X2", "Y2"), help="the object, in pixels"
    )
    add("--name", help="the object's name (default: the answer)")
    add("--keep", choices=("correct", "wrong", "all"), help="when it is probed (default: all)")
    _run_arguments(own)

    add = (own := command("score", "Score saved answers, with no model.")).add_argument
    add("--task", required=True, metavar="NAME", help="whose metric is used")
    add(
        "--predictions",
        required=True,
        type=Path,
        metavar="FILE",
        help="JSON Lines with id, prediction and optionally references",
    )
    add("--data", type=Path, metavar="PATH", help="the task's files, for rows without references")
    _task_arguments(own)

    add = command("list", "Show the plugins, where they come from, and their options.").add_argument
    add("names", nargs="*", metavar="NAME", help="explain the options of these")

    add = command(
        "report", "Make the page and figures of one run, or of several side by side."
    ).add_argument
    add("runs", nargs="+", type=Path, metavar="RUN")
    add(
        "--out",
        type=Path,
        metavar="FOLDER",
        help="default: the run's folder, or runs/report for several",
    )
    add(
        "--sample",
        action="append",
        default=[],
        metavar="ID",
        help="draw this sample's patches as a PNG too",
    )

    add = command(
        "compare", "Compare runs on their common samples, each with the first."
    ).add_argument
    add("runs", nargs="+", type=Path, metavar="RUN")
    add(
        "--format",
        choices=("table", "markdown", "csv", "latex"),
        default="table",
        help="default: table",
    )

    own = command("check", "Check a model and its adapter against the literal definitions.")
    _model_arguments(own)

    add = command(
        "lmms-tasks", "Write our tasks for lmms-eval's --include_path, and print the folder."
    ).add_argument
    add("--data", action="append", default=[], metavar="TASK=PATH", help="a task's local files")
    add(
        "-T",
        dest="task_options",
        action="append",
        default=[],
        metavar="TASK.KEY=VALUE",
        help="an option of a task",
    )
    return parser


def _task_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FOLDER",
        help="default: a folder under runs/, named for the settings",
    )
    _options(parser, "-T", "task")


def _run_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="for subsets and random controls"
    )
    parser.add_argument(
        "--memory",
        type=float,
        metavar="GIB",
        help="the budget for working tensors (default: 2 on a CPU, 8 on a GPU)",
    )
    _task_arguments(parser)
    _options(parser, "-P", "plugin")
    _model_arguments(parser)


def _model_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", default=DEFAULT_MODEL, metavar="ID_OR_FOLDER", help="default: %(default)s")
    add("--dtype", choices=DTYPES, help="default: bfloat16 on a GPU that has it, else float32")
    add("--device", metavar="D", help="cpu, cuda, cuda:N, or auto to spread the model over GPUs")
    _options(parser, "-M", "model")


def _options(parser: ArgumentParser, flag: str, kind: str) -> None:
    parser.add_argument(
        flag,
        dest=f"{kind}_options",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help=f"an option of the {kind}",
    )
