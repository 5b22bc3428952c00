"""How far flow tracing in bfloat16 drifts from float32, on the same answers."""

from dataclasses import replace

import numpy as np

import flowbench
from benchmarks import subjects
from benchmarks.flow import FLOWS, edits_of, windows_of
from flowbench import Media, Table
from flowbench.testing import Literal
from flowbench_plugins.probes.flow.views import change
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
    exact, rounded = (np.array([change(one[1:] - one[0]) for one in side]) for side in found)
    errors = np.abs(exact - rounded).reshape(len(samples), len(FLOWS), -1).swapaxes(0, 1)
    rows = [
        ["->".join(flow), float(error.mean()), float(error.max())]
        for flow, error in zip(FLOWS, errors, strict=True)
    ]

    drift = [np.abs(a - b) for a, b in zip(*found, strict=True)]
    worst = np.argmax([one.max() for one in drift])
    edit, token = np.unravel_index(drift[worst].argmax(), drift[worst].shape)
    stock = Literal(model, samples[worst]).logprobs(answers[worst], edits[worst][edit])[token]
    yield Table(
        title="A sample's delta in bfloat16 against float32: 4 photos, 16 tokens",
        caption=f"A token's log-probability is off by {np.hstack(drift).mean():.2g} on average. "
        f"The worst is {found[0][worst][edit, token]:.1f} in float32, "
        f"{found[1][worst][edit, token]:.1f} in bfloat16, and {stock:.1f} on stock bfloat16.",
        columns=["", "mean (points)", "largest"],
        rows=rows,
    )
