"""One job in its locked folder: what it still lacks, and when it has had enough."""

import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path

from flowbench.host.summary import summarise
from flowbench.results.records import ModelFacts
from flowbench.results.run import Run
from flowbench.runner.folder import RunFolder, different_run
from flowbench.runner.job import Job
from flowbench.runner.manifest import job_manifest
from flowbench.runner.pool import Pool
from flowbench.runner.progress import Bar
from flowbench.runner.results import Result
from flowbench.runner.resuming import Earlier, read_earlier, what_changed

log = logging.getLogger("flowbench")
HOPELESS_PICTURES, HOPELESS_SAMPLES = 8, 200
"""A run stops when so many pictures, or so many samples, have failed and none has worked."""
_OF_THE_FIRST_COMMAND = ("created", "checkpoint", "drawn_media", "versions")


def reusable_run(path: Path, job: Job, pool: Pool) -> Earlier | None:
    """The folder's run, if it has one. Raises if the job cannot go on from it."""
    earlier = read_earlier(path)
    if earlier and (change := what_changed(earlier, job, pool)):
        raise different_run(path, change)
    return earlier


class OpenRun:
    """The folder is not touched before the first result, so a refusal until then costs nothing."""

    def __init__(self, job: Job, folder: RunFolder, pool: Pool, *, fresh: bool) -> None:
        self.job, self._folder, self._is_fresh = job, folder, fresh
        earlier = None if fresh else reusable_run(folder.path, job, pool)
        self._manifest, self._has_begun, self._is_outdated = job_manifest(job), False, True
        self._samples = {sample.id: sample for sample in job.samples}
        records = earlier.records if earlier else ()
        self._records = {record.id: record for record in records if record.id in self._samples}
        if earlier:
            old, new = earlier.manifest, self._manifest
            self._is_outdated = any(
                getattr(old, key) != getattr(new, key)
                for key in ("limit", "until_kept", "data_fingerprint")
            )
            kept = {key: getattr(old, key) for key in _OF_THE_FIRST_COMMAND}
            self._manifest = new.model_copy(update=kept) if self._is_outdated else old
        self._retries = {record.id for record in self._records.values() if record.error}
        self._n_kept = sum(record.kept for record in self._records.values())
        self._n_reused = len(self._records) - len(self._retries)
        self._n_added, self._any_worked = 0, self._n_reused > 0
        self._failed_pictures: set[str] = set()
        self._seconds: Counter[str] = Counter()
        unseen = set() if self._has_enough else self._samples.keys() - self._records.keys()
        self.wanted = self._retries | unseen
        """The ids that are still to be run."""
        if self._n_reused:
            log.warning(
                "Reused %d samples of the earlier run in %s. --fresh would run them again.",
                self._n_reused,
                folder.path,
            )

    @property
    def bar(self) -> Bar:
        goal, total = self.job.settings.until_kept, len(self.job.samples)
        title = f"{self.job.label} on {self.job.settings.task}"
        return Bar(title, self._n_kept, goal) if goal else Bar(title, self._n_reused, total)

    def start(self, loaded: ModelFacts, drawn_media: list[Path]) -> None:
        """A new run's manifest gets the loaded model's facts. A resumed run's must match them."""
        earlier = self._manifest.checkpoint
        if earlier and earlier.dtype != loaded.dtype:
            change = f"the dtype was {earlier.dtype}, and is now {loaded.dtype}"
            raise different_run(self._folder.path, change)
        drawn = [(file, self.job.fingerprints.of_file(file)) for file in drawn_media]
        self._manifest = self._manifest.model_copy(
            update={"checkpoint": earlier or loaded, "drawn_media": drawn}
        )

    def add(self, result: Result) -> int:
        """Save a result if it is still wanted. Gives the steps by which the bar moves on."""
        sample_id = result.record.id
        if sample_id not in self.wanted:
            return 0
        if not self._has_begun:
            self._begin()
        fingerprint = self.job.fingerprints.of_sample(self._samples[sample_id])
        record = result.record.model_copy(update={"fingerprint": fingerprint})
        self._folder.add(replace(result, record=record))
        newly_kept = record.kept - (sample_id in self._retries and self._records[sample_id].kept)
        self._records[sample_id] = record
        self._seconds.update(result.seconds)
        self._n_added, self._n_kept = self._n_added + 1, self._n_kept + newly_kept

        self.wanted.discard(sample_id)
        if self._has_enough:
            self.wanted &= self._retries
        self._any_worked |= not record.error
        if not self._any_worked:
            self._failed_pictures.add(record.group)
            if len(self._failed_pictures) >= HOPELESS_PICTURES or self._n_added >= HOPELESS_SAMPLES:
                self.wanted.clear()
        return newly_kept if self.job.settings.until_kept else 1

    def finish(self) -> Run:
        """Put the samples in the task's order and sum them up, unless the folder has all that."""
        job, folder = self.job, self._folder
        if self._is_outdated and not self._has_begun:
            self._begin()
        ordered = [self._records[s.id] for s in job.samples if s.id in self._records]
        run = Run(
            folder.path,
            self._manifest,
            ordered,
            load=tuple(job.settings.load),
            plugins=(job.probe, job.task),
            n_reused=self._n_reused,
        )
        if not folder.has_summary():
            seconds = {stage: total / self._n_added for stage, total in self._seconds.items()}
            folder.rewrite(ordered)
            folder.finish(summarise(run, job.task, job.probe, seconds, job.method))
        return run

    @property
    def _has_enough(self) -> bool:
        goal = self.job.settings.until_kept
        return goal is not None and self._n_kept >= goal

    def _begin(self) -> None:
        if self._is_fresh:
            self._folder.clear()
        self._folder.begin(self._manifest, self._records.values())
        self._has_begun = True
