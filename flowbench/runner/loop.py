"""Runs one job into one folder, or goes on with it."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich import progress
from rich.console import Console

from flowbench.errors import FlowbenchError
from flowbench.host.summary import summarise
from flowbench.results.records import Record, Summary
from flowbench.results.run import Run, load_run, read_records
from flowbench.runner.batches import make_batches
from flowbench.runner.folder import RunFolder, open_folder
from flowbench.runner.job import Job
from flowbench.runner.manifest import default_folder, describe
from flowbench.runner.pool import Pool

HOPELESS_PICTURES, HOPELESS_SAMPLES = 8, 200
"""A run stops when either so many have failed, and none has worked."""


def run_job(job: Job, pool: Pool, out: Path | None, *, quiet: bool = False) -> Run:
    manifest = describe(job)
    with open_folder(out or default_folder(manifest)) as folder:
        earlier = folder.earlier(manifest)
        if (
            earlier
            and earlier.checkpoint
            and earlier.checkpoint.revision != job.checkpoint.revision
        ):
            folder.refuse(["the model's weights or files have changed"])
        records = {record.id: record for record in read_records(folder.path)}
        if earlier and not _wanted(job, records) and (folder.path / "report.html").exists():
            return load_run(folder.path, load=job.settings.load)

        facts = pool.start(job)
        if earlier and earlier.checkpoint and earlier.checkpoint.dtype != facts.dtype:
            folder.refuse([f"the dtype was {earlier.checkpoint.dtype}, and is now {facts.dtype}"])
        manifest = earlier or manifest.model_copy(update={"checkpoint": facts})
        folder.begin(manifest, (record for record in records.values() if not record.error))
        seconds = _fill(job, pool, folder, records, quiet)

        ordered = [records[sample.id] for sample in job.samples if sample.id in records]
        folder.rewrite(ordered)
        run = Run(folder.path, manifest, ordered, load=tuple(job.settings.load))
        with folder.writing():
            publish(run, folder, summarise(run, job.task, job.probe, seconds))
    if not run.summary.complete:
        raise FlowbenchError(
            f"Stopped early: all of the first {len(ordered)} samples failed. "
            f"The first, {ordered[0].id}: {ordered[0].error}"
        )
    return run


def _wanted(job: Job, records: dict[str, Record]) -> set[str]:
    """The samples still to run: those that failed, and those not seen unless enough are kept."""
    goal = job.settings.until_kept
    enough = goal is not None and sum(record.kept for record in records.values()) >= goal
    unseen = () if enough else (s.id for s in job.samples if s.id not in records)
    return {key for key, record in records.items() if record.error}.union(unseen)


def _fill(
    job: Job, pool: Pool, folder: RunFolder, records: dict[str, Record], quiet: bool
) -> dict[str, float]:
    """Add the wanted samples to the folder and to `records`. Gives the mean time by stage."""
    wanted, goal = _wanted(job, records), job.settings.until_kept
    retries = wanted & set(records)
    kept = sum(record.kept for record in records.values())
    orders = []
    for batch in make_batches(job.samples, job.settings.batch_size):
        ids = {job.samples[index].id for index in batch}
        if ids & wanted:
            orders.append((batch, ids - wanted))

    seconds: Counter[str] = Counter()
    count, failed_pictures, any_worked = 0, set(), len(records) > len(retries)
    done = kept if goal else len(job.samples) - len(wanted)
    with _progress(job, done, goal or len(job.samples), quiet) as advance:
        for result in pool.results(orders):
            record = result.record
            if goal is None or kept < goal or record.id in retries:
                folder.add(result)
                records[record.id] = record
                retries.discard(record.id)
                seconds.update(result.seconds)
                count, kept = count + 1, kept + record.kept
                advance(record.kept if goal else 1)
            any_worked |= not record.error
            if not any_worked:
                failed_pictures.add(record.group)
                if len(failed_pictures) >= HOPELESS_PICTURES or count >= HOPELESS_SAMPLES:
                    break
            if goal is not None and kept >= goal and not retries:
                break
    return {stage: total / count for stage, total in seconds.items()}


@contextmanager
def _progress(job: Job, done: int, total: int, quiet: bool) -> Iterator[Callable[[int], None]]:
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
        what = f"{job.settings.plugin} on {job.settings.task}"
        task = bar.add_task(what, total=total, completed=done)
        bar.advance(task, 0)
        yield lambda step: bar.advance(task, step)


def publish(run: Run, folder: RunFolder, summary: Summary) -> None:
    """Write what is derived from the samples: the summary, the figures and the page."""
    from flowbench.report.files import write_report

    folder.finish(summary)
    write_report([run], run.folder)
