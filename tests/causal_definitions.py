"""The causal probes on whole passes of the stock model, with plain forward hooks and no edit."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
import torch

from definitions import run
from flowbench import Media
from flowbench.testing import Literal
from flowbench.testing.hooks import LayerHooks
from flowbench_plugins.probes import Activations, Amplify, FrameOrders, Heads, Patching


@contextmanager
def hooks(literal, site, layers, change):
    """`change(layer, values)` gets a copy of the site's [rows, heads or 1, width], to write to."""

    def changed(layer, values):
        heads = literal.model.heads if site == "head" else 1
        values = values.clone(memory_format=torch.contiguous_format)
        change(layer, values.view(values.shape[1], heads, -1))
        return values

    with ExitStack() as stack:
        for n in layers:
            block = literal.module.get_decoder().layers[n]
            is_linear = n in literal.model.linear_layers
            output = (
                block.linear_attn.out_proj if is_linear else LayerHooks.attention_of(block).o_proj
            )
            if site == "head":
                hook = output.register_forward_pre_hook(lambda m, a, n=n: changed(n, a[0]))
            else:
                module = {"residual": block, "attention": output, "mlp": block.mlp}[site]
                hook = module.register_forward_hook(lambda m, a, out, n=n: changed(n, out))
            stack.enter_context(hook)
        yield


def recorded(literal, site, tokens=()):
    """The logits, and the site's values by layer."""
    values = {}
    layers = literal.model.attention_layers if site == "head" else range(literal.model.depth)
    with hooks(literal, site, layers, lambda n, v: values.update({n: v.clone()})):
        return literal.logits(tokens), values


def rows_of(group, n_rows):
    """In a pass over so many rows, whose final one is last and nothing else."""
    rows = [*group.positions, *range(group.length, n_rows * group.answer)]
    return [row for row in rows if row < n_rows - 1] + [n_rows - 1] * group.last


class Pair:
    """A sample and its counterfactual, at the first token where their answers differ."""

    def __init__(self, model, sample):
        [self.trace] = model.trace([sample])
        self.sample = Literal(model, sample)
        self.counterfactual = Literal(model, replace(sample, media=sample.counterfactual))
        answer, contrast = map(self.trace.tokens_of, (sample.references[0], sample.contrast))
        place = next(n for n, (a, b) in enumerate(zip(answer, contrast, strict=False)) if a != b)
        self.before, self.tokens = answer[:place], [answer[place], contrast[place]]

    def difference(self, logits):
        return float(logits[self.tokens[0]] - logits[self.tokens[1]])

    def patcher(self, site, direction):
        """Both plain differences, and functions to the difference under a patch and its slope."""
        receiver, source = (self.counterfactual, self.sample)[
            :: 1 if direction == "restore" else -1
        ]
        end, values = recorded(source, site, self.before)

        def towards_source(step, layers, group, head=0):
            def copy(layer, own):
                rows = rows_of(group, len(own))
                own[rows, head] += step * (values[layer][rows, head] - own[rows, head])

            return hooks(receiver, site, layers, copy)

        def patched(*place):
            with towards_source(1, *place):
                return self.difference(receiver.logits(self.before))

        def slope(*place):
            step = torch.zeros((), requires_grad=True)
            with towards_source(step, *place):
                logits, _ = receiver._forward(self.before, ())
            return float(
                *torch.autograd.grad(logits[self.tokens[0]] - logits[self.tokens[1]], step)
            )

        return self.difference(receiver.logits(self.before)), self.difference(end), patched, slope


def agrees_on_patching(pair, sites, atol=2e-4, **options):
    """`sites` are (layer, group's name, the head or the patch). An estimate is a slope."""
    probe, trace = Patching(min_gap=1e-4, **options), pair.trace
    finding, depth = probe.run(trace), trace.model.depth
    start, end, patched, slope = pair.patcher(
        "head" if probe.by == "head" else probe.site, probe.direction
    )
    np.testing.assert_allclose(
        sorted(finding.values["logit_difference"].values()), sorted([start, end]), atol=atol
    )

    def found(key, layer, name, index):
        row = finding.values["layers"].index(layer)
        if probe.by == "patch":
            return finding.arrays[key][row, index]
        return (
            finding.values[key][name][row][index]
            if probe.by == "head"
            else finding.values[key][name][row]
        )

    effects = []
    for layer, name, index in sites:
        if probe.by == "head" and layer in trace.model.linear_layers:
            assert layer not in finding.values["layers"]
            continue
        window = [n for n in range(depth) if abs(n - layer) <= probe.window // 2]
        group = trace.patch_group([index]) if probe.by == "patch" else trace.group(name)
        place = window, group, index if probe.by == "head" else 0
        effects.append(patched(*place) - start)
        assert abs(found("restored", layer, name, index) * (end - start) - effects[-1]) < 2 * atol
        if probe.method == "attribution":
            estimate = found("estimated", layer, name, index) * (end - start)
            np.testing.assert_allclose(estimate, slope(*place), rtol=2e-3, atol=5 * atol)
    assert np.abs(effects).max() > 10 * atol


def under_scaled_heads(literal, heads, factor, first_row=-1):
    def scale(layer, values):
        values[first_row:, [head for own, head in heads if own == layer]] *= factor

    return hooks(literal, "head", {layer for layer, _ in heads}, scale)


def agrees_on_heads(model, sample, literal, heads, atol=1e-4):
    trace, finding = run(Heads(top=2), model, sample)
    token = trace.reply.tokens[:1]
    plain = literal.logprobs(token)[0]
    for layer, head in ((n, head) for n, head in heads if n in model.attention_layers):
        with under_scaled_heads(literal, [(layer, head)], 0):
            change = literal.logprobs(token)[0] - plain
        assert (
            abs(finding.values["effect"][model.attention_layers.index(layer), head] - change) < atol
        )
    return finding.values["effect"]


def agrees_on_activations(model, sample, literal, site="residual", atol=1e-4):
    trace, finding = run(Activations(rows=True, site=site), model, sample)
    values = recorded(literal, site, trace.reply.tokens)[1]
    states = torch.stack([values[layer][:, 0] for layer in range(model.depth)]).cpu().numpy()
    positions = {
        "image": trace.group("image").positions,
        "question": trace.group("question").positions,
        "last": [len(trace) - 1],
        "answer": range(len(trace), len(trace) + len(trace.reply.tokens)),
    }
    for name, rows in positions.items():
        assert (name in finding.arrays) == (len(rows) > 0)
        if len(rows):
            tolerance = atol * max(1, np.abs(states[:, rows]).max())
            assert list(finding.arrays[f"{name}.positions"]) == list(rows)
            np.testing.assert_allclose(finding.arrays[name], states[:, rows], atol=tolerance)
            mean = finding.arrays[f"{name}.mean"]
            np.testing.assert_allclose(mean, states[:, rows].mean(1), atol=tolerance)


def agrees_on_amplify(model, video, literal, layers, atol=1e-4):
    trace, finding = run(Amplify(layers=layers, factor=3), model, video)
    window, weights = [n for n in model.attention_layers if layers[0] <= n <= layers[1]], []
    with ExitStack() as stack:
        for module in (literal.attention_modules[model.attention_layers.index(n)] for n in window):
            keep = lambda m, a, out: weights.append(out[1][0, :, -1].double().cpu().numpy())  # noqa: E731
            stack.enter_context(module.register_forward_hook(keep))
        literal.logits()
    on_patches = np.array(weights)[..., trace.patches.position]
    on_video = on_patches.sum(-1)
    on_question = np.array(weights)[..., trace.group("question").positions].sum(-1)
    with np.errstate(invalid="ignore"):  # behind a sliding window, a head sees no frame
        ratio = np.nan_to_num(on_video / (on_video + on_question))
        shares = np.nan_to_num(on_patches / on_video[..., None])
    times = trace.patches.frames.mean(1)
    spread = np.sqrt((shares * (times - (shares @ times)[..., None]) ** 2).sum(-1)).round(9)
    np.testing.assert_allclose(finding.arrays["ratio"], ratio, atol=atol)
    np.testing.assert_allclose(finding.arrays["spread"], spread, atol=10 * atol)
    temporal = (ratio > np.median(ratio)) & (spread > np.median(spread))
    assert (finding.arrays["temporal"] == temporal).all()
    assert finding.arrays["random"].sum() == temporal.sum()
    assert temporal.any() or not spread.any()

    for key, edited in (
        ("temporal", finding.answer),
        ("random", finding.conditions["random heads"]),
    ):
        heads = [(window[row], head) for row, head in np.argwhere(finding.arrays[key])]
        with under_scaled_heads(literal, heads, 3, trace.scene.layout.spans[-1].stop):
            logits, reply = literal.logits(), literal.greedy(video.max_new_tokens)
        np.testing.assert_allclose(edited.next_logits(), logits, atol=10 * atol)
        assert edited.reply.tokens == reply


def agrees_on_frame_order(model, video):
    """For three frames, which have one reversal and two swaps."""
    trace, finding = run(FrameOrders(), model, video)
    clip, tokens = trace.clips[0], trace.tokens_of(video.references[0])

    def outcome(order):
        moved = replace(clip, frames=tuple(clip.frames[n] for n in order))
        literal = Literal(model, replace(video, media=(Media(str(order), lambda: moved, True),)))
        return literal.logprobs(tokens).sum(), literal.generate(video.max_new_tokens)

    possible = {"reversed": [(2, 1, 0)], "swapped": [(1, 0, 2), (0, 2, 1)]}
    possible["shuffled"] = [*possible["reversed"], *possible["swapped"], (1, 2, 0), (2, 0, 1)]
    outcomes = {order: outcome(order) for order in possible["shuffled"]}
    for name, orders in possible.items():
        logprob, reply = (
            np.log(finding.values["probability"][name]),
            finding.conditions[name].reply.tokens,
        )
        assert any(abs(outcomes[o][0] - logprob) < 1e-3 and outcomes[o][1] == reply for o in orders)
