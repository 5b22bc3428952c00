"""Four probes in one command, beside a run of each: from loading the model to the reports."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import flowbench
from benchmarks import subjects
from benchmarks.timing import Side, race
from flowbench_tasks.demo import Demo

PROBES = ("baseline", "aif", "flow", "knockout")


def tables(options):
    yield table(partial(subjects.smolvlm, options, subjects.TILED), options.repeats, "5 tiles")


def table(load_model, repeats, how, n_pictures=4):
    by_picture = {sample.media: sample for sample in Demo().samples(None) if sample.regions}
    samples, loads = list(by_picture.values())[:n_pictures], []

    def command(probes, chosen=samples):
        start, model = time.perf_counter(), load_model()
        loads.append(time.perf_counter() - start)
        with TemporaryDirectory() as folder:
            settings = {"model": model, "keep": "all", "out": Path(folder), "quiet": True}
            return [contents(run) for run in flowbench.evaluate(probes, chosen, **settings)]

    command(PROBES, samples[:1])  # imports what the runs and their reports need
    loads.clear()
    together = Side("one command", lambda: command(PROBES))
    alone = Side("four runs", lambda: [run for probe in PROBES for run in command([probe])])
    timed = race(
        f"{', '.join(PROBES)}; one question on each of {len(samples)} pictures, {how}",
        [together, alone],
        repeats,
        lambda first, second: first == second,
        "Every sample is probed, and lines and arrays are equal to the last bit.",
    )
    load = median(loads)
    ratio = (median(alone.seconds) - len(PROBES) * load) / (median(together.seconds) - load)
    note = f"Loading the model takes {load:.2g} s; without it, the ratio is {ratio:.3g}."
    return replace(timed, caption=f"{timed.caption} {note}")


def contents(run):
    if run.summary.n_probed != run.summary.n:
        raise SystemExit(run.summary.notes)
    return [
        (record, {name: array.tobytes() for name, array in run.arrays(record).items()})
        for record in run.samples
    ]
