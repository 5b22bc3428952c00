"""Time and peak memory at ten times the answer, the prompt, the samples and the frames."""

import time
from dataclasses import replace

from benchmarks import subjects
from benchmarks.aif import plain_replies
from benchmarks.flow import edits_of, windows_of
from benchmarks.timing import in_a_new_process
from flowbench import Table
from flowbench_plugins.probes import Aif, Knockout


def tables(options):
    cases = {
        "flow, 10 tokens on a short prompt": (sweep, 10, 0),
        "flow, 100 tokens": (sweep, 100, 0),
        "flow, 10 tokens on ten times the prompt": (sweep, 10, 41),
        "AIF, 36 questions": (pope, 36),
        "AIF, 360 questions": (pope, 360),
        "knockout, 3 frames": (video, 3),
        "knockout, 30 frames": (video, 30),
    }
    rows = []
    for name, (function, *arguments) in cases.items():
        (seconds, size), peak = in_a_new_process(function, options, *arguments)
        rows.append([name, size, seconds, peak])
    yield Table(title="Growth", columns=["", "prompt or pictures", "seconds", "peak MB"], rows=rows)


def sweep(options, length, sentences):
    """The longer prompt has text before the picture, where more tiles would be."""
    model = subjects.smolvlm(options, subjects.UNTILED)
    [trace] = model.trace([replace(subjects.CAT, before=(subjects.STORY * sentences,))])
    start = time.perf_counter()
    trace.logprobs_under(
        edits_of(trace, windows_of(model.depth, 9)), subjects.answer(trace, length)
    )
    return time.perf_counter() - start, len(trace)


def pope(options, count):
    samples = subjects.pope(options, count, subjects.many_pictures(options))
    model, start = subjects.smolvlm(options, subjects.UNTILED), time.perf_counter()
    plain_replies(model, Aif(), samples)
    return time.perf_counter() - start, len({sample.media for sample in samples})


def video(options, n_frames):
    model, sample = subjects.smolvlm(options, {}, subjects.SMOLVLM2), subjects.turning_cat(n_frames)
    start = time.perf_counter()
    [trace] = model.trace([sample])
    model.replies(list(Knockout().run(trace).conditions.values()))
    return time.perf_counter() - start, len(trace)
