"""The runner's own cost, around a model that does nothing. The summary and the page count."""

import time
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from benchmarks.timing import in_a_new_process
from flowbench import Adapter, Clip, Media, Sample, Table, Task
from flowbench.api.publishing import publish
from flowbench.model.checkpoint import Checkpoint
from flowbench.results.records import Answer, ModelFacts, Settings
from flowbench.runner.job import Job
from flowbench.runner.loop import run_jobs
from flowbench.runner.results import Result, Started, new_record, previews
from flowbench_plugins.probes import Baseline


class Idle(Adapter):
    name = "idle"


class AlwaysYes:
    """A pool with no model. It scores its reply, and makes each picture's preview."""

    def start(self, jobs):
        [self.job] = jobs
        return Started(ModelFacts(adapter="idle", revision="0", dtype="float32", depth=0), [[]])

    def results(self, orders):
        by_id = {sample.id: sample for sample in self.job.samples}
        for order in orders:
            samples = (by_id[sample_id] for sample_id in order.ids)
            for media, questions in groupby(samples, lambda sample: sample.media):
                questions = list(questions)
                described, files = previews(questions[0], [media[0].load()])
                for sample in questions:
                    answer = Answer.scored("yes", self.job.task.score(sample, "yes"))
                    record = new_record(sample, media=described, kept=True, probe={})
                    yield Result(record.answered(answer), files)


def tables(options):
    rows = []
    for count in (10_000, 100_000):
        seconds, peak = in_a_new_process(run, count)
        rows.append([f"{count:,}", seconds, 1000 * seconds / count, peak])
    yield Table(
        title="The runner, 4 questions a picture",
        columns=["samples", "seconds", "ms a sample", "peak MB"],
        rows=rows,
    )


def run(count):
    start, clip = time.perf_counter(), Clip((Image.new("RGB", (32, 32)),))
    samples = [
        Sample(str(n), (Media(str(n // 4), lambda: clip),), "Is it?", ("yes" if n % 3 else "no",))
        for n in range(count)
    ]
    job = Job(
        Settings(plugin="baseline", task="idle", model="idle"),
        Baseline(),
        Task(),
        Checkpoint("idle", Idle(), "0"),
        samples,
    )
    with TemporaryDirectory() as folder:
        [finished] = publish(run_jobs([job], AlwaysYes(), [Path(folder)], quiet=True))
        if finished.summary.n_probed != count:
            raise SystemExit(finished.summary.notes)
        return time.perf_counter() - start
