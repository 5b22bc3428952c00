"""A whole flow sweep: four flows, a window at every layer. No side pays for the vision tower."""

import json
import re
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks import subjects
from benchmarks.limits import seconds_of, with_limit
from benchmarks.timing import Side, race
from flowbench import Cut, Media, Sample, Table, load_run
from flowbench.engine.branch import Branch
from flowbench.engine.onednn import OneDnnLinear
from flowbench.engine.prefill import prefill
from flowbench.testing import Literal
from flowbench_tasks.demo import PHOTOS

FLOWS = [("image", "text"), ("image", "last"), ("text", "last"), ("last", "last")]


def tables(options):
    model = subjects.smolvlm(options, subjects.TILED)
    [trace] = model.trace([subjects.CAT])
    yield sweep("SmolVLM-256M", trace, 16, 9, options.repeats)
    yield as_a_command(model, options.repeats)
    yield profile(trace)
    yield sweep("SmolVLM-256M", trace, 100, 9, options.repeats, peers=False)


def windows_of(depth, k):
    return [range(max(layer - k // 2, 0), min(layer + k // 2 + 1, depth)) for layer in range(depth)]


def edits_of(trace, windows):
    return [[Cut(trace.group(a), trace.group(b), w)] for a, b in FLOWS for w in windows]


def sweep(name, trace, length, k, repeats, peers=True, stock=None):
    """`stock` is the model that the other sides run on, if not the trace's."""
    model, tokens = trace.model, subjects.answer(trace, length)
    windows, literal = windows_of(model.depth, k), Literal(stock or model, trace.sample)
    edits = edits_of(trace, windows)
    literal.logits()  # encodes the picture
    # The slow sides do these: a token from the middle of the answer, so that its cost is the mean.
    picked, token = [(0, 1), (2, model.depth - 2)], length // 2
    scale = len(edits) * length / len(picked)

    def ours():
        found = read_prompt(trace).logprobs_under([[], *edits], tokens)
        return found[1:].reshape(len(FLOWS), len(windows), -1)

    def definition():
        logits = (literal.logits(tokens[:token], edits[f * len(windows) + w]) for f, w in picked)
        return [float(one.log_softmax(0)[tokens[token]]) for one in logits]

    def agree(first, *others):
        tolerance = 1e-3 if model.dtype == "float32" else 0.5
        sampled = [first[f, w, token] for f, w in picked]
        return all(
            np.allclose(o, sampled if isinstance(o, list) else first, atol=tolerance, rtol=0)
            for o in others
        )

    sides = [Side("flowbench", ours), Side("the definition", definition, scale)]
    if peers:
        from benchmarks.nnsight_flow import Sweep

        theirs = Sweep(stock or model, stock.trace([trace.sample])[0] if stock else trace, tokens)
        sides += [
            Side(
                "nnsight, a pass a token",
                lambda: [theirs.one_pass(FLOWS[f], windows[w], token) for f, w in picked],
                scale,
            ),
            Side("nnsight, fastest exact form", lambda: theirs.fastest(FLOWS, windows)),
        ]
    if peers and isinstance(model.decoder.products, OneDnnLinear):
        sides.append(Side("flowbench on torch's default kernels", without_onednn(model, ours)))
    table = race(f"Flow sweep, {name}: {len(trace)} + {length} tokens", sides, repeats, agree)
    return with_limit(table, arithmetic(trace, length, windows), model)


def as_a_command(model, repeats):
    """A sample's time in `eval --plugin flow`, less that in `--plugin baseline`, on other photos.

    The vision tower's time, which is the same in both but for its noise, is left out.
    """
    from benchmarks.nnsight_flow import Sweep

    files = [PHOTOS / f"{name}.jpg" for name in ("coffee", "rocket", "astronaut")]
    prompts = "Describe the image in detail.", "Describe the scene in detail."
    [trace] = model.trace([Sample("", (Media.picture(files[0]),), prompts[0], max_new_tokens=16)])
    tokens, windows = trace.reply.tokens, windows_of(model.depth, 9)
    literal, nnsight = Literal(model, trace.sample), Sweep(model, trace, tokens)
    literal.logits()

    def a_samples_seconds(plugin):
        with TemporaryDirectory() as folder:
            rows = [
                json.dumps({"image": str(file), "question": asked})
                for file in files
                for asked in prompts
            ]
            Path(folder, "rows.jsonl").write_text("\n".join(rows))
            seconds_of(
                *("-m", "flowbench", "eval", "--plugin", plugin, "--model", subjects.SMOLVLM),
                *(
                    "--task",
                    "custom",
                    "--data",
                    Path(folder, "rows.jsonl"),
                    "-T",
                    "max_new_tokens=16",
                ),
                *("-M", f"size={json.dumps(subjects.TILED['size'])}", "--out", Path(folder, "run")),
            )
            run = load_run(Path(folder, "run"))
            if plugin == "flow" and {len(r.found["tokens"]) for r in run.samples} != {16}:
                raise SystemExit("A reply is shorter than the 16 tokens of the other sides.")
            return sum(run.summary.seconds.values()) - run.summary.seconds["vision"]

    cut = edits_of(trace, windows)[40]
    sides = [
        Side(
            "flowbench eval",
            lambda: a_samples_seconds("flow") - a_samples_seconds("baseline"),
            times_itself=True,
        ),
        Side(
            "the definition", lambda: [literal.logits(tokens[:8], cut) for _ in range(2)], 60 * 16
        ),
        Side("nnsight, fastest exact form", lambda: nnsight.fastest(FLOWS, windows)),
    ]
    title = f"The sweep through the command line: {len(trace)} + 16 tokens"
    caption = "nnsight's time includes its clean pass. The table above checks that they agree."
    table = race(title, sides, repeats, None, caption)
    return with_limit(table, arithmetic(trace, 16, windows, with_prompt=False), model)


def profile(trace):
    """Where the 16-token sweep's time goes, by operator."""
    edits, seconds = edits_of(trace, windows_of(trace.model.depth, 9)), Counter()
    with torch.profiler.profile() as profiler:
        read_prompt(trace).logprobs_under([[], *edits], subjects.answer(trace, 16))
    kinds = {
        "linear|mm$": "matrix products",
        "attention|exp2|amax": "attention, but for oneDNN's products",
        "log_softmax": "output softmax",
    }
    for event in profiler.key_averages():
        kind = next((name for key, name in kinds.items() if re.search(key, event.key)), "all else")
        seconds[kind] += event.self_cpu_time_total
    rows = [[kind, 100 * spent / seconds.total()] for kind, spent in seconds.most_common()]
    return Table(title="Profile of that sweep", columns=["", "share (%)"], rows=rows)


def without_onednn(model, function):
    """The same function, on torch's default kernels."""

    def run():
        products, model.decoder.products = model.decoder.products, nullcontext()
        found, model.decoder.products = function(), products
        return found

    return run


def read_prompt(trace):
    """The clean pass over the whole prompt, from the vision tower's output."""
    [whole] = prefill(trace.model.decoder, [Branch(trace.prefill.feed, None)])
    return replace(trace, prefill=whole)


def arithmetic(trace, length, windows, with_prompt=True):
    """The operations of the clean pass, and of each distinct row in the layers that cuts reach."""
    decoder, keys = trace.model.decoder, len(trace) + length / 2
    weights = sum(weight.numel() for weight in decoder.layers[0].parameters())
    hidden = decoder.hidden_size
    states = sum(
        len({(w[0], min(w[-1], layer)) for w in windows if w[0] <= layer})
        for layer in range(decoder.depth)
    )
    rows = 4 * length + (len(trace) - trace.scene.length + length - 1)
    replayed = states * rows * (2 * weights + 4 * keys * hidden)
    clean = decoder.depth * (len(trace) * with_prompt + length) * (2 * weights + 2 * keys * hidden)
    return clean + replayed + (4 * len(windows) + 1) * length * 2 * decoder.head.weight.numel()
