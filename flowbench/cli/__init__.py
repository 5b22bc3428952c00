"""The command line."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from types import FrameType

from flowbench.cli.parser import build_parser
from flowbench.errors import FlowbenchError, UsageError


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which stops a run as Ctrl-C does."""


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # the process ends with this call, and a last collection takes a second
        atexit.register(gc.freeze)
    arguments = vars(build_parser().parse_args(argv))
    debug = arguments.pop("debug")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a reply may hold what the terminal cannot show
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("flowbench: %(message)s"))
    log = logging.getLogger("flowbench")
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.DEBUG if debug else logging.WARNING)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "warning" if debug else "error")
    previous = signal.signal(signal.SIGTERM, _terminate)

    from flowbench.cli.commands import COMMANDS
    from flowbench.report.cells import printable

    try:
        return COMMANDS[arguments.pop("command")](**arguments)
    except FlowbenchError as error:
        if debug:
            raise
        print(f"flowbench: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt as interrupt:
        but = ", without --fresh," if arguments.get("fresh") else ""
        print(f"flowbench: stopped. The same command{but} goes on from here.", file=sys.stderr)
        return 128 + (signal.SIGTERM if isinstance(interrupt, _Terminated) else signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, previous)


def _terminate(number: int, frame: FrameType | None) -> None:
    raise _Terminated
