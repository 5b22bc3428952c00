"""Beam search, OPERA and PAI beside stock transformers, and the prompt's pass under FastV."""

from dataclasses import replace
from functools import partial

import torch

from benchmarks import subjects
from benchmarks.decoding import agree
from benchmarks.literal_opera import CachedPasses, opera
from benchmarks.timing import Side, race
from flowbench import Decoding
from flowbench.engine.branch import Branch
from flowbench.engine.prefill import prefill
from flowbench.testing import Literal, noise_picture
from flowbench_plugins.probes import FastV, Opera, Pai
from flowbench_tasks import Chair

BEAMS = 5


def tables(options):
    model, name = subjects.smolvlm(options, subjects.UNTILED), "SmolVLM-256M"
    for batch in (1, 4):
        yield beams(name, model, batch, 100, options.repeats)
        yield opera_table(name, model, batch, 32, options.repeats)
    yield fastv(f"{name}, tiled", subjects.smolvlm(options, {}), options.repeats)


def pictures(count, length):
    """Pictures of noise, of COCO's size, with CHAIR's prompt."""
    media = [(noise_picture(640, 480, seed),) for seed in range(count)]
    asked = replace(subjects.CAT, prompt=Chair().template, max_new_tokens=length)
    return [replace(asked, id=str(n), media=own) for n, own in enumerate(media)]


def answers(model, samples, probe=None):
    """From the files on. No reply ends early, on either side."""
    model = model.variant()
    model.stop_tokens = set()
    traces = model.trace(samples)
    asked = [probe.run(trace).answer for trace in traces] if probe else traces
    return [reply.tokens for reply in model.replies(asked)]


def generate(peer, samples, **settings):
    """One batch, which needs prompts of one length."""
    inputs, length = [Literal(peer, sample).inputs for sample in samples], samples[0].max_new_tokens
    batch = {key: torch.cat([own[key] for own in inputs]) for key in inputs[0]}
    output = peer.module.generate(
        **batch, max_new_tokens=length, do_sample=False, eos_token_id=None, **settings
    )
    return [tuple(tokens) for tokens in output[:, -length:].tolist()]


def beams(name, model, batch, length, repeats, peer=None):
    samples = [replace(s, decoding=Decoding(num_beams=BEAMS)) for s in pictures(batch, length)]
    sides = [
        Side("flowbench", partial(answers, model, samples)),
        Side("stock generate", partial(generate, peer or model, samples, num_beams=BEAMS)),
    ]
    title = f"{BEAMS} beams, {name}: {length} tokens, a batch of {batch}"
    return race(title, sides, repeats, partial(as_likely, model, samples))


def opera_table(name, model, batch, length, repeats, peer=None):
    """The authors' search takes one sample at a time."""
    samples, peer = pictures(batch, length), (peer or model).variant()
    patches, peer.stop_tokens = model.trace(samples[:1])[0].patches.position, {-1}

    def literal():
        return [opera(CachedPasses(peer, samples[0]), patches, length, Opera())[0]]

    sides = [
        Side("flowbench", partial(answers, model, samples, Opera())),
        Side("eager attention, on a cache", literal, batch),
    ]
    title = f"OPERA, {name}: {length} tokens, a batch of {batch}"
    return race(title, sides, repeats, partial(as_likely, model, samples))


def as_likely(model, samples, ours, theirs):
    """In 16 bits a tie late in the search can change the whole reply, but hardly its likelihood."""
    if model.dtype == "float32":
        return ours[: len(theirs)] == theirs
    [trace] = model.variant().trace(samples[:1])
    return abs(trace.logprobs(ours[0]).mean() - trace.logprobs(theirs[0]).mean()) < 0.25


def pai(name, model, batch, length, repeats, peer):
    """The peer does less: the authors' code takes one sample at a time, and two passes a token."""
    samples = pictures(batch, length)
    sides = [
        Side("flowbench, PAI", partial(answers, model, samples, Pai())),
        Side("stock generate, no PAI, one at a time", partial(generate, peer, samples[:1]), batch),
    ]
    title = f"PAI, {name}: {length} tokens, a batch of {batch}"
    plain = answers(model, samples[:1])
    return race(title, sides, repeats, lambda ours, theirs: agree(model.dtype, plain, theirs))


def fastv(name, model, repeats):
    """The language layers over the whole prompt, from its embeddings."""
    [trace] = model.variant().trace([subjects.CAT])
    pruned, feed = FastV().run(trace).answer, trace.prefill.feed

    def whole_pass(edit):
        [read] = prefill(model.decoder, [Branch(feed, None, edit)])
        return int(model.decoder.logits(read.final).argmax())

    sides = [
        Side("half of the patches dropped", partial(whole_pass, pruned.edit)),
        Side("plain", partial(whole_pass, ())),
    ]
    expected = [int(own.next_logits().argmax()) for own in (pruned, trace)]
    title = f"FastV, {name}: {len(trace)} tokens, {len(trace.patches)} patches"
    return race(title, sides, repeats, lambda *tokens: agree(model.dtype, [tokens], [(*expected,)]))
