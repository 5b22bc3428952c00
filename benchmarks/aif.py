"""AIF on POPE, through the runner's worker: pictures read, replies scored, previews made."""

from benchmarks import subjects
from benchmarks.flow import without_onednn
from benchmarks.timing import Side, race
from flowbench.results.records import Settings
from flowbench.runner.job import Job
from flowbench.runner.worker import run_samples
from flowbench.testing import Literal
from flowbench_plugins.probes import Aif, Baseline
from flowbench_tasks import Pope


def plain_replies(model, probe, samples):
    settings = Settings(plugin=probe.name, task="pope", model="")
    job = Job(settings, probe, Pope(), model.checkpoint, samples)
    records = [result.record for result in run_samples(job, model, samples)]
    if failed := [record.error for record in records if record.error]:
        raise SystemExit(failed[0])
    return [(record.baseline or record).prediction for record in records]


def tables(options):
    model, samples = subjects.smolvlm(options, subjects.UNTILED), subjects.pope(options, 54)
    plain_replies(model, Aif(), samples[:1])

    def stock():
        return [model.spell(Literal(model, sample).generate(8)).strip() for sample in samples[::18]]

    def ours():
        return plain_replies(model, Aif(), samples)

    sides = [
        Side("flowbench, AIF and baseline", ours),
        Side("stock generate, no AIF", stock, 18),
        Side("flowbench on torch's default kernels", without_onednn(model, ours)),
    ]
    yield race(
        "POPE, 54 questions on 3 pictures, untiled",
        sides,
        options.repeats,
        lambda a, b, c: a[::18] == b and a == c,
    )

    for name, settings, chosen in (
        ("untiled", subjects.UNTILED, samples[::18]),
        ("5 tiles", subjects.TILED, samples[:1]),
    ):
        model = subjects.smolvlm(options, settings)
        plain_replies(model, Aif(), chosen[:1])
        probes = {"baseline": Baseline(), "aif": Aif(), "aif, nine ratios": Aif(sweep=True)}
        sides = [
            Side(label, lambda m=model, p=probe, s=chosen: plain_replies(m, p, s))
            for label, probe in probes.items()
        ]
        yield race(
            f"One question a picture, {name}", sides, options.repeats, lambda a, b, c: a == b == c
        )
