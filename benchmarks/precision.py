"""How far flow tracing in `mixed`, or in --dtype, drifts from float32, on the same answers."""

from dataclasses import replace

import numpy as np

import flowbench
from benchmarks import subjects
from benchmarks.flow import FLOWS, edits_of, windows_of
from flowbench import Media, Table
from flowbench_plugins.probes.flow.views import change
from flowbench_tasks.demo import PHOTOS, THINGS


def tables(options):
    samples = [
        replace(subjects.CAT, media=(Media.picture(PHOTOS / f"{name}.jpg"),), max_new_tokens=16)
        for name in THINGS
    ]
    answers, changes = None, {}
    for dtype in ("float32", options.dtype or "mixed"):
        model = flowbench.load_model(
            subjects.SMOLVLM, device=options.device, dtype=dtype, **subjects.UNTILED
        )
        traces = model.trace(samples)
        answers = answers or [reply.tokens for reply in model.replies(traces)]
        logprobs = [
            trace.logprobs_under([[], *edits_of(trace, windows_of(model.depth, 9))], tokens)
            for trace, tokens in zip(traces, answers, strict=True)
        ]
        changes[dtype] = np.array([change(sweep[1:] - sweep[0]) for sweep in logprobs])

    errors = np.abs(changes[dtype] - changes["float32"]).reshape(len(samples), len(FLOWS), -1)
    by_flow = dict(zip(map("->".join, FLOWS), errors.swapaxes(0, 1), strict=True)) | {"all": errors}
    yield Table(
        title=f"A sample's delta in {dtype} against float32: 4 photos, 16 tokens",
        columns=["", "mean (points)", "largest"],
        rows=[[flow, float(own.mean()), float(own.max())] for flow, own in by_flow.items()],
    )
