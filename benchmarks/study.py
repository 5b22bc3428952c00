"""Four probes on one pass, beside a run of each. Folders and reports count; loading does not."""

from pathlib import Path
from tempfile import TemporaryDirectory

import flowbench
from benchmarks import subjects
from benchmarks.timing import Side, race
from flowbench_tasks.demo import Demo

PROBES = ("baseline", "aif", "flow", "knockout")


def tables(options):
    yield table(subjects.smolvlm(options, subjects.TILED), options.repeats, "5 tiles")


def table(model, repeats, how, n_pictures=4):
    by_picture = {sample.media: sample for sample in Demo().samples(None) if sample.regions}
    samples = list(by_picture.values())[:n_pictures]

    def evaluate(probes, chosen=samples):
        with TemporaryDirectory() as folder:
            settings = {"model": model, "keep": "all", "out": Path(folder), "quiet": True}
            return [contents(run) for run in flowbench.evaluate(probes, chosen, **settings)]

    evaluate(PROBES, samples[:1])
    sides = [
        Side("one command", lambda: evaluate(PROBES)),
        Side("four runs", lambda: [run for probe in PROBES for run in evaluate([probe])]),
    ]
    return race(
        f"{', '.join(PROBES)}; one question on each of {len(samples)} pictures, {how}",
        sides,
        repeats,
        lambda together, alone: together == alone,
        "Every sample is probed. Their lines and arrays are equal to the last bit.",
    )


def contents(run):
    if run.summary.n_probed != run.summary.n:
        raise SystemExit(run.summary.notes)
    return [
        (record, {name: array.tobytes() for name, array in run.arrays(record).items()})
        for record in run.samples
    ]
