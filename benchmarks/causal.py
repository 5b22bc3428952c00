"""A patching sweep beside vlmprobe and nnsight, and all heads beside a pass a head."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from benchmarks import subjects
from benchmarks.flow import read_prompt, without_onednn
from benchmarks.timing import Side, race
from benchmarks.vlmprobe_client import vlmprobe
from flowbench import At
from flowbench.engine.onednn import OneDnnLinear
from flowbench.testing import Literal
from flowbench_plugins.probes import Heads, Patching
from flowbench_plugins.probes.causal.counterfactuals import counterfactual_of, fork_of
from flowbench_tasks import Pairs

GROUPS = ("image", "question", "last")


def tables(options):
    model = subjects.smolvlm(options, subjects.TILED)
    [trace] = model.trace([next(Pairs().samples(None))])
    other, _ = counterfactual_of(trace)
    fork = fork_of(trace, other)
    with patched_by_vlmprobe(trace, other, fork) as theirs:
        yield sweep("SmolVLM-256M", trace, other, fork, options.repeats, theirs)
        yield whole_probe(trace, options.repeats, theirs)
    yield heads("SmolVLM-256M", trace, options.repeats)


def sweep(name, trace, other, fork, repeats, theirs=None, stock=None):
    """No side pays for the vision tower. `stock` is nnsight's model, if not the trace's."""
    from benchmarks.nnsight_patching import Sweep

    model, picked = trace.model, [2, trace.model.depth - 4]
    sites = [At("residual", group, layer) for group in GROUPS for layer in range(model.depth)]
    pair = stock.trace([trace.sample, other.sample]) if stock else (trace, other)
    in_nnsight = Sweep(*pair, fork.tokens[0], fork.contrast)

    def ours():
        return read_prompt(other).patched(read_prompt(trace), sites, *fork).reshape(3, -1)

    sides = [Side("flowbench", ours), Side("nnsight, fastest exact form", in_nnsight.fastest)]
    if isinstance(model.decoder.products, OneDnnLinear):
        sides.append(Side("flowbench on torch's default kernels", without_onednn(model, ours)))
    if theirs:  # it takes a pass a layer, and two more
        scale = (model.depth + 2) / (len(picked) + 2)
        sides.append(Side("vlmprobe", lambda: [theirs(g, picked) for g in GROUPS], scale))

    def agree(first, *others):
        sampled = first[:, picked]
        return all(close(model, o, sampled if isinstance(o, list) else first) for o in others)

    return race(f"Patching sweep, {name}: {len(trace)} tokens", sides, repeats, agree)


def whole_probe(trace, repeats, theirs):
    """From the two pictures. Given pixels, vlmprobe runs the vision tower in every pass."""
    model = trace.model

    def ours():
        model.forget()
        found = Patching().run(*model.trace([trace.sample])).values
        end, start = found["logit_difference"].values()
        return start + (end - start) * found["restored"]["image"][9]

    sides = [
        Side("flowbench", ours),
        Side("vlmprobe", lambda: theirs("image", [9], True), model.depth + 2),
    ]
    title = "The same, with the vision tower"
    return race(title, sides, repeats, lambda a, b: close(model, a, b))


def heads(name, trace, repeats, stock=None):
    """The clean pass is counted, and the vision tower is not."""
    model, probe = trace.model, Heads()
    trace = replace(trace, sample=replace(trace.sample, max_new_tokens=1))
    model.stop_tokens = set()  # random weights may begin with one
    literal, token = Literal(stock or model, trace.sample), trace.reply.tokens
    literal.attention_implementation = "sdpa"
    plain, picked = literal.logprobs(token)[0], [(2, 1), (model.depth - 2, 3)]
    width = model.decoder.head_width

    def without(layer, head):
        def ablate(module, given):
            given[0][0, -1, head * width : (head + 1) * width] = 0

        with literal.attention_modules[layer].o_proj.register_forward_pre_hook(ablate):
            return literal.logprobs(token)[0] - plain

    def ours():
        effect = probe.run(read_prompt(trace)).values["effect"]
        return [effect[head] for head in picked]

    count = model.depth * model.heads
    sides = [
        Side("flowbench", ours),
        Side("a whole pass a head", lambda: [without(*h) for h in picked], count / len(picked)),
    ]
    title = f"All {count} heads, {name}: {len(trace)} tokens"
    return race(title, sides, repeats, lambda a, b: close(model, a, b))


def close(model, ours, theirs):
    return np.allclose(ours, theirs, atol=1e-3 if model.dtype == "float32" else 0.1, rtol=0)


@contextmanager
def patched_by_vlmprobe(trace, other, fork):
    """A function from a group's name and some layers to the logit differences that it finds."""

    def patch(name, layers, with_tower=False):
        positions = trace.group(name).positions.tolist() or [len(trace) - 1]
        return call(layers=layers, positions=positions, with_tower=with_tower)

    inputs = [one.scene.encoding.inputs for one in (trace, other)]
    with vlmprobe(trace.model, inputs, [fork.tokens[0], fork.contrast]) as call:
        yield patch
