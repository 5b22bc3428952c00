"""AIF on POPE, through the runner's worker: pictures read, replies scored, previews made."""

from contextlib import ExitStack
from functools import partial

import numpy as np

from benchmarks import subjects
from benchmarks.limits import counted_arithmetic, with_limit
from benchmarks.pope_peers import cached_stock, llama_server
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


def beside_peers(options, name, settings, samples):
    model = subjects.smolvlm(options, settings)
    with counted_arithmetic() as counts:
        plain_replies(model, Aif(), samples)

    def stock():
        return [model.spell(Literal(model, sample).generate(8)).strip() for sample in samples[:1]]

    def agree(ours, alone, cached, *of_llama):
        """llama.cpp cuts a picture into other tiles, so only most of its replies are the same."""
        shares = [np.mean([a == b for a, b in zip(ours, own, strict=True)]) for own in of_llama]
        return ours[:1] == alone and ours == cached and min(shares, default=1) > 0.6

    sides = [
        Side("flowbench, AIF and baseline", lambda: plain_replies(model, Aif(), samples)),
        Side("stock generate, no AIF", stock, len(samples)),
        Side("stock, prefix cached and questions batched", lambda: cached_stock(model, samples)),
    ]
    with ExitStack() as servers:
        for kind in ("f32", "q8_0") if options.llama and not settings else ():
            ask = servers.enter_context(llama_server(options.llama, kind))
            sides.append(Side(f"llama.cpp, {kind}", partial(ask, samples)))
        table = race(f"POPE, 54 questions on 3 pictures, {name}", sides, options.repeats, agree)
    return with_limit(table, sum(counts), model) if counts else table


def tables(options):
    samples = subjects.pope(options, 54)
    yield beside_peers(options, "default tiles", {}, samples)
    yield beside_peers(options, "untiled", subjects.UNTILED, samples)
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
