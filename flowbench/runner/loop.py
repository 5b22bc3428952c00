"""Runs jobs on the same samples, each into its own folder, or goes on with them."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack
from pathlib import Path

from flowbench.errors import FlowbenchError
from flowbench.results.run import Run
from flowbench.runner.batches import make_orders
from flowbench.runner.folder import open_folder
from flowbench.runner.job import Job
from flowbench.runner.open_run import OpenRun
from flowbench.runner.pool import Pool
from flowbench.runner.progress import progress_bars
from flowbench.runner.resuming import default_folder


def run_jobs(
    jobs: Sequence[Job],
    pool: Pool,
    folders: Sequence[Path | None],
    *,
    fresh: bool = False,
    quiet: bool = False,
) -> Generator[Run, None, None]:
    """Run the samples that the folders lack, on one clean pass, and sum them up.

    Each run is given while its folder is still locked, to add the report. If one stopped early,
    the error is raised after the last.
    """
    stopped = []
    with ExitStack() as locks:
        open_runs = []
        for job, path in zip(jobs, folders, strict=True):
            folder = locks.enter_context(open_folder(path or default_folder(job, pool)))
            open_runs.append(OpenRun(job, folder, pool, fresh=fresh))
        if unfinished := [run for run in open_runs if run.wanted]:
            _run_samples(unfinished, pool, quiet)
        for open_run in open_runs:
            run = open_run.finish()
            if not run.summary.complete:
                first = run.samples[0]
                stopped.append(
                    f"Stopped early: all of the first {len(run.samples)} samples of "
                    f"{run.summary.label} failed. The first, {first.id}: {first.error}"
                )
            yield run
    if stopped:
        raise FlowbenchError("\n".join(stopped))


def _run_samples(runs: Sequence[OpenRun], pool: Pool, quiet: bool) -> None:
    job, started = runs[0].job, pool.start([run.job for run in runs])
    for run, drawn_media in zip(runs, started.drawn_media, strict=True):
        run.start(started.model, drawn_media)
    orders = make_orders(job.samples, job.settings.batch_size, [run.wanted for run in runs])
    with progress_bars([run.bar for run in runs], quiet) as advance:
        for result in pool.results(orders):
            run = runs[result.job]
            n_wanted = len(run.wanted)
            advance(result.job, run.add(result))
            if not any(run.wanted for run in runs):
                break
            if len(run.wanted) < n_wanted - 1:  # it has ended early, so the others go on without it
                for order in orders:
                    order.wanted[result.job].intersection_update(run.wanted)
