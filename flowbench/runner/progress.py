"""The progress bar of a run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console


@contextmanager
def progress_bar(title: str, done: int, total: int, quiet: bool) -> Iterator[Callable[[int], None]]:
    """Gives the function that moves the bar on by so many steps."""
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
    ) as bar:
        task = bar.add_task(title, total=total, completed=done)
        bar.advance(task, 0)
        yield lambda steps: bar.advance(task, steps)
