"""`flowbench ask` on the default model, beside a bare script. Each is a whole command."""

from functools import partial
from tempfile import TemporaryDirectory

from benchmarks.limits import BARE_SCRIPT, seconds_of
from benchmarks.timing import Side, race
from flowbench.model.checkpoint import DEFAULT_MODEL
from flowbench_tasks.demo import PHOTOS

ASKED = PHOTOS / "rocket.jpg", "What is in the picture?"


def tables(options):
    for split in ("false", "true"):
        sides = [
            Side("a bare script", partial(output, BARE_SCRIPT, DEFAULT_MODEL, split, *ASKED)),
            Side("flowbench ask", partial(ask, "baseline", split)),
            Side("with --plugin aif", partial(ask, "aif", split)),
        ]
        yield race(
            f"One question, with do_image_splitting={split}",
            sides,
            options.repeats,
            lambda reply, *tables: all(reply.strip()[:60] in table for table in tables),
        )


def ask(plugin, split):
    with TemporaryDirectory() as out:
        settings = "--plugin", plugin, "-M", f"do_image_splitting={split}", "--out", out
        return output("-m", "flowbench", "ask", *ASKED, *settings)


def output(*command):
    return seconds_of(*command)[1]
