"""Random edits, replayed and decoded, against whole passes with explicit masks."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from devices import DEVICE
from flowbench import GROUPS, Cut
from flowbench.testing import Literal
from support import PICTURE, TWO_PICTURES, VIDEO, slack
from tiny_models import FAMILIES

SAMPLES = {sample.id: sample for sample in (PICTURE, TWO_PICTURES, VIDEO)}
groups = st.sampled_from(list(GROUPS))
cuts = st.tuples(
    groups,
    groups,
    st.none() | st.sets(st.integers(0, 5)),
    st.none() | st.sets(st.integers(0, 3), min_size=1),
)
edits = st.lists(st.lists(cuts, min_size=1, max_size=2), min_size=2, max_size=3)


@cache
def pair(model, kind):
    return model.trace([SAMPLES[kind]])[0], Literal(model, SAMPLES[kind])


def made(trace, edit):
    """Single heads cannot be cut in a hybrid model."""
    n_kept = 1 if trace.model.linear_layers else 2
    return [Cut(trace.group(a), trace.group(b), *rest[:n_kept]) for a, b, *rest in edit]


def sweep(trace):
    flows = [("image", "text"), ("image", "last"), ("text", "last"), ("last", "last")]
    windows = [range(max(layer - 1, 0), layer + 2) for layer in range(6)]
    return [made(trace, [(*flow, window)]) for flow in flows for window in windows]


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=10)
@given(
    kind=st.sampled_from(list(SAMPLES)),
    edits=edits,
    tokens=st.lists(st.integers(0, 255), min_size=1, max_size=3),
)
def test_any_edit_scores_and_decodes_as_whole_passes_do(tiny, family, kind, edits, tokens):
    trace, literal = pair(tiny(family), kind)
    edits = [made(trace, edit) for edit in edits]
    expected = [literal.logprobs(tokens, edit) for edit in edits]
    np.testing.assert_allclose(
        trace.logprobs_under(edits, tokens), expected, atol=1e-4 * slack(family)
    )
    replies = trace.model.replies([trace.cut(*edit) for edit in edits])
    assert [reply.tokens for reply in replies] == [literal.greedy(4, edit) for edit in edits]


@pytest.mark.parametrize("family", FAMILIES)
def test_branches_of_several_pictures_decode_together_and_end_at_their_own_time(tiny, family):
    samples = [
        replace(sample, prompt="Why" + " so" * n, max_new_tokens=2 + 2 * n)
        for sample, count in (
            (PICTURE, 4),
            (TWO_PICTURES, 2),
            (VIDEO, 1),
            (replace(PICTURE, media=()), 1),
        )
        for n in range(count)
    ]
    model = tiny(family)
    traces = model.trace(samples)
    masks = [
        [Cut(t.patch_group(np.arange(len(t.patches)) % 2 == 0), t.group("after_image"))]
        for t in traces
    ]
    plain, masked = (
        model.replies(traces),
        model.replies([t.cut(*m) for t, m in zip(traces, masks, strict=True)]),
    )
    for index, sample in enumerate(samples):
        literal = Literal(model, sample)
        assert plain[index].tokens == literal.generate(sample.max_new_tokens)
        assert masked[index].tokens == literal.greedy(sample.max_new_tokens, masks[index])
    assert plain != masked


@pytest.mark.parametrize("dtype", ["float32", "mixed", "bfloat16", "float16"])
def test_a_window_that_cuts_nothing_changes_exactly_nothing(tiny, dtype):
    trace, _ = pair(tiny("mllama", dtype=dtype), "picture")
    no_picture_there = made(trace, [("image", "text", [2, 3])])
    no_text_there = made(trace, [("text", "last", [1])])
    acting = made(trace, [("image", "text", [1])])
    plain, *same, changed = trace.logprobs_under(
        [[], no_picture_there, no_text_there, acting], [5, 6]
    )
    assert (same == plain).all()
    assert np.isfinite(changed).all() and (changed != plain).all()


def test_a_long_answer_on_a_long_prompt_runs_in_chunks_with_the_same_numbers(tiny):
    sample, tokens = replace(PICTURE, prompt="word " * 580), [n % 250 for n in range(512)]
    found, sizes = {}, {}
    for memory in (4, 0.1):
        model, layer_rows, head_rows = tiny(memory=memory).variant(), [], []
        [trace] = model.trace([sample])
        model.decoder.layers[-1].register_forward_pre_hook(
            lambda m, a, r=layer_rows: r.append(len(a[0]))
        )
        model.decoder.head.register_forward_pre_hook(lambda m, a, r=head_rows: r.append(len(a[0])))
        found[memory] = trace.logprobs_under(sweep(trace)[4:15:2], tokens)
        sizes[memory] = max(layer_rows), max(head_rows)
    assert len(trace) > 3000
    assert sizes[0.1][0] < sizes[4][0] and (sizes[4][1] < len(tokens) or DEVICE != "cpu")
    np.testing.assert_allclose(found[0.1], found[4], atol=1e-5)


def test_windows_fork_only_where_they_first_differ(tiny):
    [trace] = tiny().variant().trace([PICTURE])
    edits = [made(trace, [("image", "last", layers)]) for layers in ([0, 1], [0, 1, 2], [4, 5])]
    shapes = []
    layers = trace.model.decoder.layers
    hooks = [
        layer.register_forward_pre_hook(lambda m, a: shapes.append(a[0].shape[:2]))
        for layer in layers
    ]
    trace.logprobs_under([[], *edits], [7])
    for hook in hooks:
        hook.remove()
    assert shapes == [torch.Size([branches, 1]) for branches in (2, 2, 3, 3, 4, 4)]
