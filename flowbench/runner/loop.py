"""Runs one job into one folder, or goes on with it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flowbench.errors import FlowbenchError
from flowbench.host.summary import summarise
from flowbench.results.records import Manifest, Record
from flowbench.results.run import Run, read_records
from flowbench.runner.batches import make_batches
from flowbench.runner.folder import RunFolder, open_folder
from flowbench.runner.job import Job
from flowbench.runner.manifest import default_folder, job_manifest
from flowbench.runner.pool import Order, Pool
from flowbench.runner.progress import progress_bar

HOPELESS_PICTURES, HOPELESS_SAMPLES = 8, 200
"""A run stops when so many pictures, or so many samples, have failed and none has worked."""


@contextmanager
def run_job(job: Job, pool: Pool, out: Path | None, *, quiet: bool = False) -> Iterator[Run]:
    """Run the samples that the folder lacks, and sum them up.

    The block gets the run while its folder is still locked, to add the report. If the run stopped
    early, the error is raised after the block.
    """
    wanted = job_manifest(job)
    with open_folder(out or default_folder(wanted)) as folder:
        manifest = folder.earlier_manifest(wanted) or wanted
        if manifest.checkpoint and manifest.checkpoint.revision != job.checkpoint.revision:
            folder.refuse("the model's weights or files have changed")
        records = {record.id: record for record in read_records(folder.path)}

        seconds: dict[str, float] = {}
        if _ids_to_run(job, records):
            manifest = _start(job, pool, folder, manifest)
            folder.begin(manifest, (record for record in records.values() if not record.error))
            seconds = _run_samples(job, pool, folder, records, quiet)
        ordered = [records[sample.id] for sample in job.samples if sample.id in records]
        run = Run(folder.path, manifest, ordered, load=tuple(job.settings.load))
        if not folder.has_summary():
            folder.rewrite(ordered)
            folder.finish(summarise(run, job.task, job.probe, seconds))
        is_complete = run.summary.complete
        yield run
    if not is_complete:
        raise FlowbenchError(
            f"Stopped early: all of the first {len(ordered)} samples failed. "
            f"The first, {ordered[0].id}: {ordered[0].error}"
        )


def _start(job: Job, pool: Pool, folder: RunFolder, manifest: Manifest) -> Manifest:
    """Load the model. A new run's manifest gets its facts, and a resumed run's must match them."""
    loaded, earlier = pool.start(job), manifest.checkpoint
    if earlier and earlier.dtype != loaded.dtype:
        folder.refuse(f"the dtype was {earlier.dtype}, and is now {loaded.dtype}")
    return manifest.model_copy(update={"checkpoint": earlier or loaded})


def _ids_to_run(job: Job, records: dict[str, Record]) -> set[str]:
    """The samples that failed, and those not yet seen unless enough are kept."""
    goal = job.settings.until_kept
    enough = goal is not None and sum(record.kept for record in records.values()) >= goal
    unseen = () if enough else (sample.id for sample in job.samples if sample.id not in records)
    return {record.id for record in records.values() if record.error}.union(unseen)


def _orders(job: Job, to_run: set[str]) -> list[Order]:
    orders: list[Order] = []
    for batch in make_batches(job.samples, job.settings.batch_size):
        ids = {job.samples[index].id for index in batch}
        if ids & to_run:
            orders.append((batch, ids - to_run))
    return orders


def _run_samples(
    job: Job, pool: Pool, folder: RunFolder, records: dict[str, Record], quiet: bool
) -> dict[str, float]:
    """Add the missing samples to the folder and to `records`. Gives the mean time by stage."""
    to_run, goal = _ids_to_run(job, records), job.settings.until_kept
    retries = to_run & set(records)
    n_kept, n_added = sum(record.kept for record in records.values()), 0
    failed_pictures, any_worked = set(), len(records) > len(retries)
    seconds: Counter[str] = Counter()

    title = f"{job.settings.plugin} on {job.settings.task}"
    done = n_kept if goal else len(job.samples) - len(to_run)
    with progress_bar(title, done, goal or len(job.samples), quiet) as advance:
        for result in pool.results(_orders(job, to_run)):
            record = result.record
            if goal is None or n_kept < goal or record.id in retries:
                folder.add(result)
                records[record.id] = record
                retries.discard(record.id)
                seconds.update(result.seconds)
                n_added, n_kept = n_added + 1, n_kept + record.kept
                advance(record.kept if goal else 1)
            any_worked |= not record.error
            if not any_worked:
                failed_pictures.add(record.group)
                if len(failed_pictures) >= HOPELESS_PICTURES or n_added >= HOPELESS_SAMPLES:
                    break
            if goal is not None and n_kept >= goal and not retries:
                break
    return {stage: total / n_added for stage, total in seconds.items()}
