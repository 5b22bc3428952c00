"""Each probe as its paper states it, on whole passes of the stock model.

Each function asserts that the probe agrees, so that tiny and real weights share one definition.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.stats import entropy

from flowbench import Cut, Media, Reweigh
from flowbench.testing import Literal
from flowbench_plugins.probes import (
    Ablation,
    Aif,
    Flow,
    Injection,
    Knockout,
    Lens,
    Sensitivity,
    Vcd,
    ViCrop,
)


def run(probe, model, sample, split=None):
    probe.prepare(model, split or [sample], 0)
    [trace] = model.trace([sample])
    return trace, probe.run(trace)


def text_after_image(trace):
    """The prompt's rows, found from the token ids and not from the engine's groups."""
    model = trace.model
    if model.cross_layers:
        return list(range(trace.ids.index(model.module.config.image_token_id), len(trace)))
    spans = trace.scene.layout.spans
    return [row for row in range(spans[0].stop, len(trace)) if not any(row in s for s in spans)]


def aif_mask(trace, literal, rule="gain"):
    """The ratio, the patches by falling entropy, and their mean attention."""
    layers, rows = literal.attention(), text_after_image(trace)
    d = np.array(
        [layers[n][rows][:, trace.patches.position].max(0) for n in trace.model.picture_layers],
        float,
    )
    mu, order = d.mean(0), np.argsort(-entropy(d, axis=0), kind="stable")

    def merit(tenths):
        stay = mu[order[tenths * len(mu) // 10 :]]
        spread = entropy(stay) if stay.any() else 0  # beyond a sliding window there is no attention
        return spread / (math.log(len(stay)) if rule == "normalised" else 1)

    change = [merit(tenths) - merit(0) for tenths in range(1, 10)]
    tenths = 1 + int(np.argmax(change if rule == "gain" else np.abs(change)))
    return tenths, order, mu


def masked_reply(trace, literal, patches, layers=None):
    rows = trace.rows(text_after_image(trace), answer=True, last=True)
    return literal.greedy(
        trace.sample.max_new_tokens, [Cut(trace.patch_group(patches), rows, layers)]
    )


def agrees_on_aif(model, samples, literals=None):
    """As a batch."""
    traces = model.trace(samples)
    findings = [Aif().run(trace) for trace in traces]
    model.replies([*traces, *(finding.answer for finding in findings)])
    for index, (trace, finding) in enumerate(zip(traces, findings, strict=True)):
        literal = literals[index] if literals else Literal(model, trace.sample)
        tenths, order, _ = aif_mask(trace, literal)
        masked = order[: tenths * len(order) // 10]
        assert (finding.values["ratio"], finding.values["masked"]) == (tenths / 10, sorted(masked))
        assert finding.answer.reply.tokens == masked_reply(trace, literal, masked)
        assert trace.reply.tokens == literal.generate(trace.sample.max_new_tokens)


def agrees_on_flow(model, sample, layers, literal=None, **options):
    probe = Flow(**options)
    trace, finding = run(probe, model, sample)
    literal, tokens = literal or Literal(model, sample), finding.values["tokens"]
    plain = literal.logprobs(tokens, (), probe.temperature)
    np.testing.assert_allclose(finding.arrays["clean"], plain, atol=1e-4)
    for w, k in enumerate(probe.window):
        for f, flow in enumerate(probe.flows):
            for layer in layers[f] if isinstance(layers, dict) else layers:
                window = [n for n in range(model.depth) if abs(n - layer) <= k // 2]
                cut = literal.logprobs(tokens, [Cut(*trace.flow(flow), window)], probe.temperature)
                np.testing.assert_allclose(finding.arrays["cut"][w, f, layer], cut, atol=1e-4)
                p, q = (np.exp(values.sum()) ** (1 / len(tokens)) for values in (plain, cut))
                assert w or math.isclose(
                    finding.values["delta"][flow][layer], 100 * (q - p) / p, abs_tol=0.05
                )


def vision_inputs(arguments):
    """Every tensor by which patches enter the decoder, and whether its rows are patches alone."""
    if arguments.get("cross_attention_states") is not None:
        states = arguments["cross_attention_states"]
        return [(states.view(-1, states.shape[-1]), False)]
    deep = arguments.get("deepstack_visual_embeds") or []
    return [(arguments["inputs_embeds"][0], False), *((features, True) for features in deep)]


def stock_features(trace, literal):
    found = []
    literal.before_decoder = lambda arguments: found.extend(
        (rows if alone else rows[trace.patches.position]).clone()
        for rows, alone in vision_inputs(arguments)
    )
    literal.logits()
    literal.before_decoder = None
    return found


def replace_in(literal, trace, chosen, vectors):
    def change(arguments):
        if arguments.get("deepstack_visual_embeds"):
            arguments["deepstack_visual_embeds"] = [
                f.clone() for f in arguments["deepstack_visual_embeds"]
            ]
        for index, (rows, alone) in enumerate(vision_inputs(arguments)):
            at = np.flatnonzero(chosen) if alone else trace.patches.position[chosen]
            rows[at] = vectors[index] if index < len(vectors) else 0

    literal.before_decoder = change


def name_embedding(model, name):
    ids = model.prompter.processor.tokenizer.encode(f" {name}", add_special_tokens=False)
    return model.module.get_input_embeddings()(torch.tensor(ids).to(model.module.device)).mean(0)


def agrees_on_ablation(model, sample, literal, only=None):
    trace, finding = run(Ablation(counts=[5, 9999]), model, sample)
    features = stock_features(trace, literal)
    norms = features[0].norm(dim=-1)
    register = (norms > norms.mean() + 2 * norms.std(correction=0)).cpu().numpy()
    assert (finding.arrays.get("register", np.zeros(len(norms), bool)) == register).all()
    assert (
        "random 9999" in finding.values["left_out"] and finding.values["replaced"]["random 5"] == 5
    )
    assert (
        finding.values["replaced"]["random (object's count)"]
        == finding.values["replaced"]["object"]
    )

    tokens = trace.tokens_of(sample.references[0])

    def distributions():
        return torch.stack([literal.logits(tokens[:i]).log_softmax(0) for i in range(len(tokens))])

    clean = distributions()
    for name in only or finding.conditions:
        replace_in(literal, trace, finding.arrays[name], [stream.mean(0) for stream in features])
        divergence = float((clean.exp() * (clean - distributions())).sum())
        assert math.isclose(finding.values["kl"][name], divergence, abs_tol=1e-4) and divergence > 0
        assert (
            finding.conditions[name].reply.text
            == model.spell(literal.greedy(sample.max_new_tokens)).strip()
        )
    literal.before_decoder = None


def agrees_on_injection(model, sample, literal, only=None):
    """For a cat in the middle of the picture."""
    sample = replace(sample, extra={"action": "held"})
    other = replace(sample, names=("bicycle",), extra={"action": "put down"})
    trace, finding = run(Injection(), model, sample, [sample, other])
    tokens, injected = trace.tokens_of(sample.references[0]), finding.values["injected"]
    elsewhere = injected["wrong name and position"].removeprefix("bicycle ")
    assert elsewhere != "middle" and injected == {
        "right name": "cat",
        "wrong name": "bicycle",
        "right name and position": "cat middle",
        "wrong name and position": f"bicycle {elsewhere}",
        "right name and action": "cat held",
        "wrong name and action": "bicycle put down",
        "right name, position and action": "cat middle held",
        "wrong name, position and action": f"bicycle {elsewhere} put down",
    }
    vectors = {condition: [name_embedding(model, words)] for condition, words in injected.items()}
    vectors["ablated"] = [stream.mean(0) for stream in stock_features(trace, literal)]
    replies = {"right name": finding.answer, **finding.conditions}
    for condition in only or vectors:
        replace_in(literal, trace, trace.object_patches(), vectors[condition])
        found = math.log(finding.values["probability"][condition])
        assert math.isclose(found, literal.logprobs(tokens).sum(), abs_tol=1e-4 * len(tokens))
        assert replies[condition].reply.tokens == literal.greedy(sample.max_new_tokens)
    literal.before_decoder = None


def agrees_on_lens(model, sample, literal, tokens="all"):
    trace, finding = run(Lens(tokens=tokens), model, sample)
    rows, name = trace.patches.position[trace.object_patches()], sample.names[0]
    forms = [space + form for space in ("", " ") for form in (name, name.title(), name.upper())]
    firsts = sorted({model.tokens(form)[0] for form in forms} - set(model.tokens(" ")))
    head, embedding = model.module.lm_head, name_embedding(model, name).cpu()
    for layer, states in enumerate(map(torch.tensor, literal.hidden_states())):
        normed = model.module.get_decoder().norm(states[finding.arrays["rows"]].to(head.weight))
        cap = getattr(model.module.config.text_config, "final_logit_softcapping", None)
        read = (
            (head(normed) if cap is None else cap * (head(normed) / cap).tanh()).softmax(-1).cpu()
        )
        own = read[np.isin(finding.arrays["rows"], rows)]
        cosine = torch.cosine_similarity(states[rows], embedding[None]).mean()
        assert (finding.arrays["top"][:, layer] == read.argmax(-1).numpy()).all()
        expected = [np.isin(own.argmax(-1), firsts).mean(), own[:, firsts].sum(-1).mean(), cosine]
        found = [finding.values[key][layer] for key in ("correspondence", "probability", "cosine")]
        np.testing.assert_allclose(found, expected, atol=1e-4)


def agrees_on_knockout(model, sample, literal, **options):
    probe = Knockout(**options)
    trace, finding = run(probe, model, sample)
    tokens = trace.tokens_of(sample.references[0])
    for name, edited in finding.conditions.items():
        flow, stage = name.split(" in ")
        first, last = finding.values["layers"][stage]
        edit = [Cut(*trace.flow(flow), range(first, last + 1), probe.heads)]
        found = math.log(finding.values["probability"][name])
        assert math.isclose(found, literal.logprobs(tokens, edit).sum(), abs_tol=1e-4 * len(tokens))
        assert edited.reply.tokens == literal.greedy(sample.max_new_tokens, edit)


def nudged_logprob(literal, layer, patches, nudge, token):
    """With `nudge` [heads, patches] added to the last row's attention weights in one layer."""
    edit = Reweigh(patches, "last", lambda w: w + nudge[:, None].to(w), layer, after_softmax=True)
    return float(literal.logits((), [edit]).double().log_softmax(0)[token])


def agrees_on_sensitivity(model, sample, literal, layers):
    """A step along the gradient changes the log-probability by the gradient's norm."""
    trace, finding = run(Sensitivity(), model, sample)
    token, on_object = trace.tokens_of(sample.references[0])[0], trace.object_patches()
    gradients = torch.tensor(trace.attention_gradients(token, trace.group("patches")))
    patches = trace.group("patches")
    for index in layers:
        for keys, chosen in (("object", on_object), ("context", ~on_object)):
            nudge = gradients[index] * torch.from_numpy(chosen)
            if not nudge.any():  # the keys lie beyond a sliding window
                weights = literal.attention()[finding.values["layers"][index]]
                assert not weights[-1, trace.patches.position[chosen]].any()
                continue
            size = 0.01 / max(float(nudge.norm()), 1)
            step, layer = size * nudge / nudge.norm(), finding.values["layers"][index]
            up, down = (
                nudged_logprob(literal, layer, patches, sign * step, token) for sign in (1, -1)
            )
            slope = (up - down) / (2 * size)
            found = finding.values["norm"][keys][index]
            assert math.isclose(found, slope, rel_tol=0.02, abs_tol=1e-3), (found, slope)
            rms = slope / math.sqrt(model.heads * chosen.sum())
            assert math.isclose(finding.values["rms"][keys][index], rms, rel_tol=0.02, abs_tol=1e-3)


def agrees_on_vcd(model, sample):
    trace, finding = run(Vcd(a=2, b=0.05), model, sample)
    clean, noised = Literal(model, sample), Literal(model, sample)
    alphas = torch.cumprod(1 - (torch.linspace(-6, 6, 1000).sigmoid() * (0.005 - 1e-5) + 1e-5), 0)
    pixels = noised.inputs["pixel_values"]
    noise = torch.tensor(trace.random().standard_normal(pixels.shape, dtype=np.float32))
    noise = noise.to(pixels.device)
    noised.inputs["pixel_values"] = alphas[500].sqrt() * pixels + (1 - alphas[500]).sqrt() * noise
    tokens = []
    while len(tokens) < sample.max_new_tokens:
        first, second = clean.logits(tokens), noised.logits(tokens)
        unlikely = first.softmax(0) < 0.05 * first.softmax(0).max()
        token = int((3 * first - 2 * second).masked_fill(unlikely, -torch.inf).argmax())
        if token in model.stop_tokens:
            break
        tokens.append(token)
    assert finding.answer.reply.text == model.spell(tokens).strip()
    return finding.answer.reply.text != trace.reply.text


def agrees_on_vicrop(model, sample):
    probe = ViCrop(layer=4, size=60)
    trace, finding = run(probe, model, sample)
    asked, generic = (
        Literal(model, one).attention()[4][-1, trace.patches.position]
        for one in (sample, replace(sample, prompt=probe.generic))
    )
    np.testing.assert_allclose(
        finding.arrays["relative"], asked / np.where(generic, generic, np.inf), rtol=1e-3
    )
    picture = sample.media[0].load().frames[0]
    crop = picture.crop(finding.values["box"])
    both = Literal(model, replace(sample, media=(*sample.media, Media.picture(crop))))
    assert crop.width < picture.width
    assert finding.answer.reply.text == model.spell(both.generate(sample.max_new_tokens)).strip()
