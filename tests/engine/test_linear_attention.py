"""What is particular to hybrid models. The tests of all families cover the rest."""

from dataclasses import replace

import numpy as np
import pytest

import flowbench
from flowbench import At, Cut, Drop, Reweigh, UsageError
from flowbench.testing import Literal, noise_picture
from support import PICTURE

OTHER = replace(PICTURE, id="other", media=(noise_picture(200, 150, 9),))


def test_the_picture_gets_through_the_linear_layers_unless_they_are_cut_too(tiny):
    model = tiny("qwen3_5")

    def gap(layers):
        cuts = [Cut("image", target, layers) for target in ("text", "last")]
        first, second = (t.edited(*cuts).next_logits() for t in model.trace([PICTURE, OTHER]))
        return np.abs(first - second).max()

    assert gap(None) < 1e-5 and gap(model.attention_layers) > 0.05


def test_a_row_that_is_its_own_source_is_left_uncut(tiny):
    [trace] = tiny("qwen3_5").trace([PICTURE])
    edits = [[], *([Cut(source, "last", [0, 2, 3])] for source in ("last", "all", "text"))]
    plain, itself, everything, text = trace.logprobs_under(edits, [5, 6])
    np.testing.assert_allclose([itself, everything], [plain, plain], atol=1e-5)
    assert np.abs(text - plain).max() > 0.01


@pytest.mark.parametrize("memory", [4, 2**-9])
def test_an_answer_that_spans_several_chunks_equals_whole_passes(tiny, memory):
    [trace] = tiny("qwen3_5", memory=memory).trace([replace(PICTURE, prompt="Why so? " * 12)])
    tokens = np.random.default_rng(0).integers(0, 255, 135).tolist()
    edits = [[Cut("image", "text", "0..2")], [Cut("text", "last", "2..3"), Cut("object", "last")]]
    literal, steps = Literal(trace.model, trace.sample), [0, 1, 62, 63, 64, 65, 128, 134]
    for edit, ours in zip(edits, trace.logprobs_under(edits, tokens), strict=True):
        expected = [literal.logits(tokens[:n], edit).log_softmax(0)[tokens[n]] for n in steps]
        np.testing.assert_allclose(ours[steps], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (Drop("patches", 2), "Drop"),
        (Cut("image", "last", heads=[0]), "A cut of single heads"),
        (Reweigh("image", "last", abs, "2..3"), "Reweigh"),
        (At("head", "last", 2).scale(0), "The site 'head'"),
    ],
)
def test_what_is_not_defined_there_is_refused_by_name(tiny, edit, name):
    [trace] = tiny("qwen3_5").trace([PICTURE])
    with pytest.raises(UsageError, match=f"{name} is not defined in the linear-attention layer"):
        trace.edited(edit)


def test_a_run_marks_those_layers_and_says_what_they_leave_uncut(tiny):
    run = flowbench.evaluate("flow", [PICTURE], model=tiny("qwen3_5"), keep="all")
    curves = run.summary.pieces[0]
    assert (curves.marks, curves.marks_label) == ([0, 2, 3], "linear-attention layer")
    assert "cannot cut a row from itself, as last->last would" in curves.caption
    with pytest.raises(UsageError, match="fastv cannot run on qwen3_5"):
        flowbench.evaluate("fastv", [PICTURE], model=tiny("qwen3_5"))
