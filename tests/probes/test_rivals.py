from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

import definitions
import rival_definitions as rivals
from benchmarks.literal_opera import CachedPasses, WholePasses, opera
from flowbench import Cut, NotApplicable, Reweigh
from flowbench.testing import Literal, noise_picture
from flowbench_plugins.probes import Cca, FastV, Opera, Pai, Var
from flowbench_plugins.probes.rivals.vcd import Vcd
from flowbench_plugins.probes.rivals.vicrop import crop_box
from support import PICTURE, slack
from tiny_models import FAMILIES


def test_vcd_equals_two_whole_passes_a_token(tiny):
    changed = [definitions.agrees_on_vcd(tiny(family), PICTURE) for family in FAMILIES]
    assert any(changed)


@pytest.mark.parametrize("family", FAMILIES)
def test_vcd_without_contrast_is_the_baseline(tiny, family):
    trace, finding = definitions.run(Vcd(a=0), tiny(family), PICTURE)
    assert finding.answer.reply == trace.reply


@pytest.mark.parametrize("family", FAMILIES)
def test_vicrop_equals_eager_attention_and_a_second_generate(tiny, family):
    definitions.agrees_on_vicrop(tiny(family), PICTURE)


@pytest.mark.parametrize("family", ["smolvlm", "mllama"])
def test_a_function_can_pick_the_tokens_even_against_a_trace_with_no_picture(tiny, family):
    model, blind = tiny(family), replace(PICTURE, media=())
    seeing, unseeing = model.trace([PICTURE, blind])
    literals, tokens = [Literal(model, sample) for sample in (PICTURE, blind)], []
    for _ in range(4):
        tokens.append(int((literals[0].logits(tokens) - literals[1].logits(tokens) / 2).argmax()))
    reply = seeing.reply_with(unseeing, lambda first, second: (first - second / 2).argmax())
    assert reply.tokens == tuple(tokens) != seeing.reply.tokens


def test_the_crop_is_the_smallest_square_around_a_hot_block():
    heat = np.zeros((10, 10))
    heat[2:4, 6:8] = 1
    assert crop_box(heat, (0, 0, 1000, 1000), (1000, 1000), 200) == (600, 200, 800, 400)
    assert crop_box(heat, (0, 0, 100, 100), (100, 100), 200) == (0, 0, 100, 100)


@given(st.integers(30, 3000), st.integers(30, 3000), st.integers(1, 12), st.integers(0, 99))
def test_the_crop_lies_in_the_picture(width, height, cells, seed):
    heat = np.random.default_rng(seed).random((cells, cells + 1))
    x1, y1, x2, y2 = crop_box(heat, (0, 0, width, height), (width, height), 336)
    assert 0 <= x1 < x2 <= width and 0 <= y1 < y2 <= height


LONGER = replace(PICTURE, max_new_tokens=6)
WITH_ROWS = [family for family in FAMILIES if family != "mllama"]


def assert_equals(finding, logits, family):
    """The reply, and its log-probabilities where the answer is one trace."""
    answer = finding.answer
    model, tokens = getattr(answer, "traces", [answer])[0].model, answer.reply.tokens
    assert tokens == rivals.greedy(model, logits, LONGER.max_new_tokens)
    if not hasattr(answer, "traces"):
        expected = [float(logits(tokens[:n]).log_softmax(0)[t]) for n, t in enumerate(tokens)]
        np.testing.assert_allclose(answer.logprobs(tokens), expected, atol=1e-4 * slack(family))


@pytest.mark.parametrize("family", WITH_ROWS)
def test_pai_equals_its_definition(tiny, family):
    trace, finding = definitions.run(Pai(alpha=1.5, gamma=2), tiny(family), LONGER)
    assert_equals(finding, rivals.pai(trace, 1.5, 2), family)
    amplified = finding.answer.traces[0].next_logits()
    expected = rivals.pai(trace, 1.5, 1)([]).numpy()
    plausible = np.isfinite(expected)
    np.testing.assert_allclose(
        log_softmax(amplified)[plausible], expected[plausible], atol=1e-4 * slack(family)
    )
    assert np.abs(amplified - trace.next_logits()).max() > 0.01


@pytest.mark.parametrize("family", [family for family in WITH_ROWS if "qwen3_5" not in family])
def test_fastv_equals_a_sequence_that_gets_shorter(tiny, family):
    trace, finding = definitions.run(FastV(layer=3, ratio=0.6), tiny(family), LONGER)
    assert_equals(finding, rivals.fastv(trace, 3, 0.6), family)
    assert np.abs(finding.answer.next_logits() - trace.next_logits()).max() > 0.01


def test_var_equals_sinks_that_are_found_within_the_pass(tiny):
    with_late_sinks, dimensions = [], [3, 17, 20, 41]
    for family in WITH_ROWS:
        trace, finding = definitions.run(Var(tau=2.3, dimensions=dimensions), tiny(family), LONGER)
        acted = []
        assert_equals(finding, rivals.var(trace, dimensions, 2.3, acted), family)
        with_late_sinks.append(any(max(sinks, default=0) >= trace.scene.length for sinks in acted))
    assert sum(with_late_sinks) > 3


def test_var_takes_the_dimensions_that_make_the_first_token_a_sink(tiny):
    with pytest.raises(NotApplicable, match="No dimension"):
        definitions.run(Var(), tiny("llava"), LONGER)
    _, finding = definitions.run(Var(tau=2.2), tiny("llava"), LONGER)
    first = np.array(Literal(tiny("llava"), LONGER).hidden_states())[1:-2, 0]
    ratios = np.abs(first) / np.sqrt((first**2).mean(axis=1, keepdims=True))
    assert finding.values["dimensions"] == np.flatnonzero((ratios > 2.2).any(axis=0)).tolist()


@pytest.mark.parametrize(
    ("family", "options", "side"),
    [("llava", {}, 6), ("smolvlm", {"do_image_splitting": False}, 4), ("qwen2_5_vl", {}, None)],
)
def test_cca_equals_the_authors_positions_and_mask(tiny, family, options, side):
    sample = replace(LONGER, media=(noise_picture(150, 150),))
    trace, finding = definitions.run(Cca(), tiny(family, **options), sample)
    assert_equals(finding, rivals.cca(trace, side or round(len(trace.patches) ** 0.5)), family)
    assert np.abs(finding.answer.next_logits() - trace.next_logits()).max() > 0.01
    # A cut inside the picture makes the engine compute its rows again, in their rings.
    harmless = Reweigh("patches", "patches", lambda scores: scores)
    again = finding.answer.edited(harmless).next_logits()
    np.testing.assert_allclose(again, finding.answer.next_logits(), atol=1e-4)


def test_cca_says_that_it_is_a_control_and_leaves_a_grid_with_newlines(tiny):
    assert (Cca().label, Cca(trained=True).label) == ("cca (untrained control)", "cca")
    with pytest.raises(NotApplicable, match="one piece"):
        definitions.run(Cca(), tiny("llava_next"), PICTURE)


@pytest.mark.parametrize(
    "probe", [Pai(alpha=0, gamma=1), Var(strength=0, tau=2.2), FastV(ratio=0)], ids=lambda p: p.name
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_rival_at_strength_zero_is_the_plain_model(tiny, probe, dtype):
    trace, finding = definitions.run(probe, tiny("llava", dtype), LONGER)
    assert finding.answer.reply == trace.reply


def never_stopping(model):
    model = model.variant()
    model.stop_tokens = {len(model.prompter.processor.tokenizer)}
    return model


@pytest.mark.parametrize(
    ("family", "edit"),
    [("llava", []), ("qwen3_vl", [Cut("image", "last", "1..2")]), ("gemma3", []), ("qwen3_5", [])],
)
def test_opera_equals_whole_passes(tiny, family, edit):
    model, sample = never_stopping(tiny(family)), replace(PICTURE, max_new_tokens=16)
    [trace] = model.trace([sample])
    probe = Opera(beams=2, candidates=3, alpha=5, scale=400)
    expected, _ = opera(WholePasses(model, sample, edit), trace.patches.position, 16, probe)
    assert probe.run(trace.edited(*edit)).answer.reply.tokens == expected
    assert expected != trace.edited(*edit).decoded(num_beams=2).reply.tokens


@pytest.mark.parametrize("scale", [78, 96])
def test_opera_goes_back_as_the_authors_search_does_and_alike_in_any_batch(tiny, scale):
    model = never_stopping(tiny("llava"))
    samples = [
        replace(
            PICTURE, id=str(n), media=(noise_picture(200, 150, n // 2),), prompt="Say." * (n + 1)
        )
        for n in range(4)
    ]
    traces = model.trace([replace(sample, max_new_tokens=26) for sample in samples])
    probe = Opera(beams=3, candidates=2, scale=scale, threshold=3)
    ours, n_returns = model.replies([probe.run(trace).answer for trace in traces]), 0
    for trace, reply in zip(traces, ours, strict=True):
        expected, returns = opera(
            CachedPasses(model, trace.sample), trace.patches.position, 26, probe
        )
        assert reply.tokens == expected
        n_returns += returns
    assert n_returns > 4


def test_vcd_draws_among_the_plausible_tokens_only(tiny):
    model, drawn = tiny("llava"), set()
    for seed in range(30):
        sample = replace(PICTURE, id=str(seed), max_new_tokens=1)
        trace, finding = definitions.run(Vcd(sample=True, b=0.5), model, sample)
        drawn.update(finding.answer.reply.tokens)
    logits = trace.next_logits()
    assert len(drawn) > 1 and drawn <= set(np.flatnonzero(logits >= logits.max() + np.log(0.5)))
