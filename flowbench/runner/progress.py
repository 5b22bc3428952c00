"""The progress bars of runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from rich import progress
from rich.console import Console


class Bar(NamedTuple):
    title: str
    done: int
    total: int


@contextmanager
def progress_bars(bars: Sequence[Bar], quiet: bool) -> Iterator[Callable[[int, int], None]]:
    """Gives the function that moves the bar of this index on by so many steps."""
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
    )
    console = Console(stderr=True, force_jupyter=False)  # as text, which needs no ipywidgets
    # Results come a batch at a time, so the speed is taken over the whole run.
    with progress.Progress(
        *columns, console=console, disable=quiet, speed_estimate_period=10**6
    ) as display:
        tasks = [display.add_task(bar.title, total=bar.total, completed=bar.done) for bar in bars]
        for task in tasks:
            display.advance(task, 0)
        yield lambda index, steps: display.advance(tasks[index], steps)
