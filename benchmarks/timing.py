"""Times sides by turns, so that a busy moment costs them all alike."""

import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from multiprocessing import get_context
from statistics import median

from flowbench import Table


@dataclass
class Side:
    name: str
    run: Callable
    scale: float = 1
    """How many times over `run` would have to go to do the whole job."""
    times_itself: bool = False
    """Whether `run` returns the seconds that count."""
    seconds: list = field(default_factory=list)
    output: object = None


def race(title, sides, repeats, agree, caption=""):
    """Ratios are each side's time over the first's, in the same round."""
    import torch

    for _ in range(repeats):
        for side in sides:
            start = time.perf_counter()
            side.output = side.run()
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            seconds = side.output if side.times_itself else time.perf_counter() - start
            side.seconds.append(seconds * side.scale)
    if agree and not agree(*(side.output for side in sides)):
        sys.exit(f"{title}: the outputs disagree: {[side.output for side in sides]}")
    rows = []
    for side in sides:
        ratios = [
            theirs / ours for theirs, ours in zip(side.seconds, sides[0].seconds, strict=True)
        ]
        spread = f"{median(ratios):.4g} ({min(ratios):.4g} to {max(ratios):.4g})"
        how = "" if side.scale == 1 else f"scaled from 1/{side.scale:.4g}"
        rows.append([side.name, median(side.seconds), spread, how])
    caption = f"{repeats} rounds, {torch.get_num_threads()} threads. {caption}"
    return Table(
        title=title, caption=caption, columns=["", "seconds", "ratio (range)", ""], rows=rows
    )


def in_a_new_process(function, *arguments):
    """The function's result, and the process's peak memory in MB."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(_with_peak, function, *arguments).result()


def _with_peak(function, *arguments):
    return function(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
