"""Beams, the repetition penalty, draws and searches, against stock `generate` and whole passes."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from packaging.version import Version
from scipy.stats import chisquare

from flowbench import At, BeamSearch, Cut, Decoding, Drop, Reweigh, Search, UsageError
from flowbench.testing import Literal, noise_picture
from support import PICTURE, TWO_PICTURES
from tiny_models import FAMILIES

SAMPLES = [
    replace(PICTURE, max_new_tokens=12),
    replace(PICTURE, id="long", prompt="And what else is there to see?", max_new_tokens=7),
    replace(PICTURE, id="other", media=(noise_picture(90, 170, 5),), max_new_tokens=9),
    replace(TWO_PICTURES, max_new_tokens=1),
]


def replies(model, samples, **settings):
    traces = model.trace([replace(s, decoding=Decoding(**settings)) for s in samples])
    return [reply.tokens for reply in model.replies(traces)]


def eager_to_stop(model):
    """Random weights would never close a reply, and no beam would finish early."""
    model = model.variant()
    model.stop_tokens = model.stop_tokens | set(range(3, 250, 9))
    return model


@pytest.mark.parametrize("family", FAMILIES)
def test_beams_and_the_repetition_penalty_give_the_tokens_of_generate(tiny, family):
    model, seen = eager_to_stop(tiny(family)), set()
    encodes_first = Version(transformers.__version__) >= Version("5.27")
    penalty = {} if family == "mllama" else {"repetition_penalty": 1.3}  # stock fails on its ids
    for settings in ({"num_beams": 3}, {"num_beams": 4, "length_penalty": 2.0} | penalty, penalty):
        ours = replies(model, SAMPLES, **settings)
        for sample, reply in zip(SAMPLES, ours, strict=True):
            literal = Literal(model, sample)
            # Older releases repeat each tile for the beams, where they should repeat each prompt.
            if encodes_first or len(literal.inputs["pixel_values"]) == 1 or settings is penalty:
                assert reply == literal.generate(sample.max_new_tokens, **settings)
        seen.add(tuple(ours))
    assert len(seen) > 1


def literal_beams(model, logprobs, n_beams, limit):
    """For a model that never stops."""
    beams = [((), 0.0)]
    for _ in range(limit):
        longer = [
            ((*tokens, int(token)), score + float(value))
            for tokens, score in beams
            for value, token in zip(*logprobs(tokens).topk(n_beams), strict=True)
        ]
        beams = sorted(longer, key=lambda beam: -beam[1])[:n_beams]
    assert not model.stop_tokens & {token for tokens, _ in beams for token in tokens}
    return beams[0][0]


def halve(scores):
    return scores / 2


@pytest.mark.parametrize("family", ["llava", "qwen3_vl", "gemma3", "mllama", "qwen3_5", "gemma4"])
def test_beams_under_edits_equal_whole_passes(tiny, family):
    model = tiny(family).variant()
    model.stop_tokens = set()
    samples = [replace(sample, max_new_tokens=6) for sample in SAMPLES[:3]]
    traces = [trace.decoded(num_beams=3) for trace in model.trace(samples)]
    edits = [
        [Cut("image", "last", "1..3"), At("mlp", "answer", 2).scale(0.5)],
        [Drop(traces[1].patch_group(range(0, 12, 2)), 4 if model.linear_layers else 2)],
        [Reweigh("text", "after_image", halve), Cut("patches", "answer")],
    ]
    edited = [trace.edited(*edit) for trace, edit in zip(traces, edits, strict=True)]
    for sample, edit, reply in zip(samples, edits, model.replies(edited), strict=True):
        literal = Literal(model, sample)

        def logprobs(tokens, literal=literal, edit=edit):
            return literal.logits(tokens, edit).log_softmax(0)

        assert reply.tokens == literal_beams(model, logprobs, 3, 6)


def test_beams_search_a_contrast(tiny):
    model = tiny("llava").variant()
    model.stop_tokens = set()
    seeing = model.trace([replace(PICTURE, decoding=Decoding(num_beams=3))])[0]
    literals = [Literal(model, sample) for sample in (PICTURE, PICTURE.without_media())]

    def logprobs(tokens):
        p, q = (literal.logits(tokens).log_softmax(0) for literal in literals)
        return (2 * p - q).masked_fill(p < p.max() + np.log(0.3), -torch.inf)

    expected = literal_beams(model, logprobs, 3, 4)
    assert seeing.contrast(seeing.blind(), 1.0, 0.3).reply.tokens == expected != seeing.reply.tokens


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0.4, "top_k": 12},
        {"temperature": 0.3, "top_p": 0.7, "repetition_penalty": 1.5},
        {"temperature": 0.5, "min_p": 0.2},
    ],
)
def test_draws_have_the_distribution_that_generate_draws_from(tiny, settings):
    model, n_draws = tiny("llava").variant(), 1500
    model.stop_tokens = set()
    [trace] = model.trace([replace(PICTURE, max_new_tokens=1)])
    drawn = model.replies([trace.decoded(seed=seed, **settings) for seed in range(n_draws)])
    counts = Counter(reply.tokens[0] for reply in drawn)

    config = transformers.GenerationConfig(
        do_sample=True, max_new_tokens=1, **{"top_k": 0} | settings
    )
    config.update(output_scores=True, return_dict_in_generate=True)
    output = model.module.generate(**Literal(model, PICTURE).inputs, generation_config=config)
    expected = output.scores[0][0].double().softmax(0).cpu().numpy()
    possible = np.flatnonzero(expected)
    assert set(counts) == set(possible) and len(possible) > 2
    assert chisquare([counts[t] for t in possible], n_draws * expected[possible]).pvalue > 0.01


def test_draws_depend_on_the_seeds_the_id_and_the_step_but_not_on_the_batch(tiny):
    model, hot = tiny().variant(), {"temperature": 50.0}
    together = replies(model, SAMPLES, **hot)
    assert together == [replies(model.variant(), [sample], **hot)[0] for sample in SAMPLES]
    assert together == replies(model, SAMPLES[::-1], **hot)[::-1]
    assert len(set(together[0])) > len(together[0]) / 2
    others = [
        replies(model.variant(seed=1), SAMPLES[:1], **hot),
        replies(model, SAMPLES[:1], seed=1, **hot),
        replies(model, [replace(SAMPLES[0], id="another")], **hot),
    ]
    assert len({together[0], *(reply for [reply] in others)}) == 4


def test_a_stop_text_ends_a_beam(tiny):
    model = tiny().variant()
    [trace] = model.trace([replace(SAMPLES[0], decoding=Decoding(num_beams=3, length_penalty=0))])
    stop = next(
        piece for piece in model.pieces(trace.reply.tokens)[1:] if piece.isascii() and piece
    )
    stopped = trace.ask(stop=(stop,)).reply
    assert stop not in stopped.text and len(stopped.tokens) < len(trace.reply.tokens)


class SecondThoughts(Search):
    """Goes back once, from its fifth token to the second best at its second."""

    n_offers = 2

    def step(self, offers):
        length = len(self.beams[0])
        if length == 1:
            self.other = (*self.beams[0], int(offers.tokens[0, 1]))
        super().step(offers)
        if length == 4 and self.other:
            self.beams, self.other = [self.other], None


@pytest.mark.parametrize("family", ["smolvlm", "qwen2_5_vl", "gemma3", "mllama", "qwen3_5"])
def test_a_search_may_go_back(tiny, family):
    model, edit = tiny(family).variant(), [Cut("image", "last", "2..4")]
    model.stop_tokens = set()
    traces = model.trace(SAMPLES[:3])
    searched = [
        trace.edited(*edit * n).searched(SecondThoughts) for n in (0, 1) for trace in traces
    ]
    for index, reply in enumerate(model.replies(searched)):
        sample, tokens = SAMPLES[index % 3], []
        literal = Literal(model, sample)
        while len(tokens) < sample.max_new_tokens:
            best = literal.logits(tokens, edit * (index // 3)).topk(2).indices.tolist()
            tokens.append(best[len(tokens) == 1])
        assert reply.tokens == tuple(tokens)


def test_a_search_that_overruns_the_limit_is_refused(tiny):
    class Endless(BeamSearch):
        def step(self, offers):
            self.beams = [(*self.beams[0], 1)]

    with pytest.raises(UsageError, match="shorter than the token limit"):
        _ = tiny().trace([PICTURE])[0].searched(lambda ending: Endless(ending, 2)).reply


def by_label(weights, labels):
    return weights * labels


@pytest.mark.parametrize("family", ["llava_next", "qwen2_5_vl", "mllama"])
def test_one_call_of_a_rule_serves_samples_with_labels_of_their_own(tiny, family):
    model, calls = tiny(family).variant(), []

    def rule(weights, labels):
        calls.append(weights.shape[1])
        return by_label(weights, labels)

    def edit(trace, rule):
        labels = 3 * trace.random().random(len(trace.patches))
        return [Reweigh("patches", "after_image", rule, after_softmax=True, labels=labels)]

    traces = model.trace(SAMPLES[:2]) + model.trace(SAMPLES[2:3])
    ours = model.replies([trace.edited(*edit(trace, rule)) for trace in traces])
    for trace, reply in zip(traces, ours, strict=True):
        literal = Literal(model, trace.sample)
        assert reply.tokens == literal.greedy(trace.sample.max_new_tokens, edit(trace, by_label))
    assert {2, 3} & set(calls)
    with pytest.raises(UsageError, match="a number for each"):
        traces[0].edited(Reweigh("patches", "last", rule, labels=[1, 2]))


@pytest.mark.parametrize(
    "settings", [{"top_p": 0.9}, {"temperature": 1, "num_beams": 2}, {"num_beams": 0}, {"beams": 2}]
)
def test_settings_that_would_do_nothing_or_clash_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        Decoding(**settings)
