"""How far flow tracing in bfloat16 drifts from float32, on the same answers."""

from dataclasses import replace

import numpy as np

import flowbench
from benchmarks import subjects
from benchmarks.flow import edits_of, windows_of
from flowbench import Media, Table
from flowbench_plugins.probes.flow_views import change
from flowbench_tasks.demo import PHOTOS, THINGS


def tables(options):
    samples = [
        replace(subjects.CAT, media=(Media.picture(PHOTOS / f"{name}.jpg"),), max_new_tokens=16)
        for name in THINGS
    ]
    found, answers = [], []
    for dtype in ("float32", "bfloat16"):
        model = flowbench.load_model(device=options.device, dtype=dtype, **subjects.UNTILED)
        traces = model.trace(samples)
        answers = answers or [reply.tokens for reply in model.replies(traces)]
        edits = [[[], *edits_of(trace, windows_of(model.depth, 9))] for trace in traces]
        found.append(
            [t.logprobs_under(e, a) for t, e, a in zip(traces, edits, answers, strict=True)]
        )
    deltas = [np.array([change(one[1:] - one[0]) for one in side]) for side in found]
    errors = {
        "a token's log-probability": np.abs(np.hstack(found[0]) - np.hstack(found[1])),
        "a sample's delta (points)": np.abs(deltas[0] - deltas[1]),
    }
    rows = [[name, float(error.mean()), float(error.max())] for name, error in errors.items()]
    yield Table(
        title="bfloat16 against float32: 4 photos, 16 tokens",
        columns=["", "mean", "largest"],
        rows=rows,
    )
