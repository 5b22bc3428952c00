from unittest.mock import patch

import numpy as np
import pytest
import torch

from flowbench import Cut
from flowbench.engine import attention
from flowbench.testing import Literal
from support import PICTURE, TWO_PICTURES, slack
from tiny_models import FAMILIES


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("sample", [PICTURE, TWO_PICTURES], ids=lambda sample: sample.id)
def test_attention_equals_eager_attention_before_and_after_a_cut(tiny, family, sample):
    model = tiny(family)
    [trace], literal = model.trace([sample]), Literal(model, sample)
    rows, cut = trace.group("after_image"), Cut(trace.group("object+1"), trace.group("after_image"))
    for edit in ([], [cut]):
        eager = literal.attention(edit)
        expected = [
            eager[n][rows.positions][:, trace.patches.position] for n in model.picture_layers
        ]
        np.testing.assert_allclose(
            trace.cut(*edit).attention(rows, trace.group("patches")),
            expected,
            atol=1e-5 * slack(family),
        )


@pytest.mark.parametrize("family", FAMILIES)
def test_the_lens_at_the_last_layer_is_the_models_own_prediction(tiny, family):
    model = tiny(family)
    [trace] = model.trace([PICTURE])
    *_, states = trace.hidden_states([len(trace) - 1])
    top, _, probabilities = model.lens(states, range(256))
    stock = Literal(model, PICTURE).logits().softmax(0)
    assert top[0] == stock.argmax()
    tolerance = 1e-5 if family == "qwen2_5_vl_large_keys" else 1e-6  # its scores are near 1,500
    np.testing.assert_allclose(probabilities[0], stock[:256], rtol=2e-5, atol=tolerance)


def test_scattered_rows_of_attention_come_in_runs_within_a_small_budget(tiny):
    model = tiny("smolvlm", memory=2**-12)
    [trace] = model.trace([TWO_PICTURES])
    rows, keys = trace.rows(range(1, len(trace) - 1, 3)), trace.group("patches")
    with patch.object(attention, "scores", wraps=attention.scores) as weights:
        ours = trace.attention(rows, keys)
    eager = Literal(model, TWO_PICTURES).attention()
    expected = [layer[np.ix_(rows.positions, keys.positions)] for layer in eager]
    np.testing.assert_allclose(ours, expected, atol=1e-5)
    assert weights.call_count > 10 * model.depth


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("tokens", [[5], [5, 6], [5, 6, 7, 8]], ids=len)
def test_a_replys_likelihood_and_divergence_equal_a_whole_pass_a_token(tiny, family, tokens):
    model, close = tiny(family), {"atol": 3e-4 * slack(family)}
    traces = model.trace([PICTURE, TWO_PICTURES])
    cut = Cut("image", "last")

    def distributions(sample, edit=()):
        steps = (Literal(model, sample).logits(tokens[:n], edit) for n in range(len(tokens)))
        return torch.stack(list(steps)).log_softmax(-1).cpu()

    plain = distributions(PICTURE)
    for other, expected in (
        (traces[1], distributions(TWO_PICTURES)),
        (traces[0].cut(cut), distributions(PICTURE, [cut])),
    ):
        of_tokens = expected[range(len(tokens)), tokens]
        np.testing.assert_allclose(other.loglikelihood(tokens), of_tokens.sum(), **close)
        divergence = (plain.exp() * (plain - expected)).sum(-1)
        np.testing.assert_allclose(traces[0].divergence(other, tokens), divergence, **close)


def test_with_no_edit_a_likelihood_takes_one_pass_and_none_for_one_token(tiny):
    model = tiny()
    [trace] = model.trace([PICTURE])
    with patch.object(model.decoder, "run_layer", wraps=model.decoder.run_layer) as layers:
        trace.loglikelihood([5])
        assert not layers.called
        trace.loglikelihood([5, 6, 7])
        assert layers.call_count == model.depth


@pytest.mark.parametrize("dtype", ["mixed", "bfloat16"])
def test_in_16_bits_an_edit_that_does_nothing_has_no_divergence(tiny, dtype):
    [trace] = tiny("llava", dtype).trace([PICTURE])
    idle = trace.cut(Cut(trace.rows(()), "last"))
    assert not trace.divergence(trace, [5, 6, 7]).any()
    assert not trace.divergence(idle, [5, 6, 7]).any()
