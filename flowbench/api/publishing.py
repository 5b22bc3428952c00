"""Hands runs to the user: with a report, and able to show themselves in a notebook."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from flowbench.host.summary import summarise_saved
from flowbench.report.files import write_report
from flowbench.report.page import render_frame
from flowbench.results.files import PAGE
from flowbench.results.run import Run, read_manifest, read_records


def load_run(folder: Path | str, *, load: Iterable[Path | str] = ()) -> Run:
    """Open a run folder, finished or not. It needs no model."""
    folder = Path(folder)
    run = Run(folder, read_manifest(folder), read_records(folder), load=tuple(map(Path, load)))
    return _for_users(run)


def publish(written: Generator[Run, None, None]) -> Iterator[Run]:
    """Add the report to each run that the runner gives, while its folder is still locked."""
    with closing(written):
        for run in map(_for_users, written):
            run.summary = run.summary  # read now, since a later command may add to the folder
            if not (run.folder / PAGE).exists():  # the runner removes a page that is out of date
                write_report([run], run.folder)
            yield run


def _for_users(run: Run) -> Run:
    return replace(run, summariser=summarise_saved, renderer=render_frame)
