"""The runner's own cost, around a model that does nothing. The summary and the page count."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from PIL import Image

from benchmarks.timing import in_a_new_process
from flowbench import Adapter, Clip, Media, Sample, Table, Task
from flowbench.api import publish
from flowbench.model.checkpoint import Checkpoint
from flowbench.model.clock import Clock
from flowbench.results.records import Settings
from flowbench.runner.job import Job
from flowbench.runner.loop import run_job
from flowbench.runner.pool import LocalPool
from flowbench_plugins.probes import Baseline


class Idle(Adapter):
    name = "idle"


class AlwaysYes:
    adapter, dtype, depth, cross_layers, clock = Idle(), "float32", 0, (), Clock()
    checkpoint = Checkpoint("idle", adapter, "0")
    prompter = SimpleNamespace(example=lambda sample: "")
    reply, scene = SimpleNamespace(text="yes"), SimpleNamespace(box_units=None)

    def trace(self, samples):
        return [
            SimpleNamespace(sample=s, clips=[s.media[0].load()], reply=self.reply, scene=self.scene)
            for s in samples
        ]

    def replies(self, traces):
        return [trace.reply for trace in traces]

    def forget(self):
        pass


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
        AlwaysYes.checkpoint,
        samples,
    )
    with TemporaryDirectory() as folder:
        finished = publish(run_job(job, LocalPool(AlwaysYes()), Path(folder), quiet=True))
        if finished.summary.n_probed != count:
            raise SystemExit(finished.summary.notes)
        return time.perf_counter() - start
