"""A probe that takes its time, draws at random, and can be told to kill its process."""

import os
import time
from pathlib import Path

from flowbench import Cut, Finding, Probe, hookimpl


class Slow(Probe):
    name = "slow"
    keep = "all"

    orders: Path

    def run(self, trace):
        time.sleep(0.1)
        once, always = (self.orders / f"{when}-{trace.sample.id}" for when in ("once", "always"))
        if once.exists() or always.exists():
            once.unlink(missing_ok=True)
            os.kill(os.getpid(), 9)
        (self.orders / f"saw-{trace.sample.id}-{os.getpid()}").touch()
        hidden = trace.random().random(len(trace.patches)) < 0.5
        masked = trace.cut(Cut(trace.patch_group(hidden), trace.group("after_image")))
        return Finding(
            {"hidden": hidden.nonzero()[0]}, {"hidden": hidden}, answer=masked.reply.text
        )


@hookimpl
def flowbench_probes():
    return [Slow]
