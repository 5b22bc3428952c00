"""Every kind of edit and readout, combined at random, against plain hooks on the stock model."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from devices import gpu_model
from flowbench import At, Cut, Drop, Reweigh, UsageError
from flowbench.engine import layer_attention
from flowbench.testing import Literal, noise_picture
from support import PICTURE, TWO_PICTURES, VIDEO, slack
from tiny_models import FAMILIES

TOKENS = [40, 41, 42]
SITES = ["residual", "attention", "mlp", "head"]
RULES = {
    False: [lambda s: s + abs(s) / 2, lambda s: s - 1, lambda s: s.clamp(max=s.amax(-1, True) - 1)],
    True: [lambda w: 0.6 * w, lambda w: w.mean(-1, keepdim=True).expand_as(w)],
}


@cache
def case(model, sample_id):
    sample = next(s for s in (PICTURE, TWO_PICTURES, VIDEO) if s.id == sample_id)
    trace, donor = model.variant().trace([sample, replace(sample, prompt="Why is it?!")])
    return trace, donor, Literal(model, sample)


class Draw:
    def __init__(self, trace, donor, seed):
        self.trace, self.donor, self.random = trace, donor, np.random.default_rng(seed)
        self.keys = [
            "image",
            "text",
            "last",
            "all",
            "object+1",
            "question",
            "after_image",
            "answer",
        ]
        self.rows = [name for name in self.keys if trace.group(name).row_slots.any()]

    def one(self, options):
        return options[self.random.integers(len(options))]

    def some(self, count):
        return self.one([None, -2, self.random.choice(count, 2, replace=False).tolist()])

    def at(self, sites=SITES, rows=None):
        site = self.one(sites)
        heads = self.some(4) if site in ("head", "weights") else None
        keys = self.one(["patches", "image", "text", "all"]) if site == "weights" else None
        layers = self.one([None, "1..4", [4], [1, -1]])
        return At(site, self.one(rows or self.rows), layers, heads, keys)

    def edit(self, kind):
        linear = self.trace.model.linear_layers
        if kind == "cut":
            cut = Cut(self.one(self.keys), self.one(self.keys), self.some(6), self.some(4))
            return replace(cut, heads=None) if linear else cut
        if kind == "reweigh":
            after = self.one([False, True])
            ends = self.one(self.keys), self.one(self.rows)
            edit = Reweigh(*ends, self.one(RULES[after]), self.some(6), self.some(4), after)
            return replace(edit, layers="0..4") if linear else edit
        if kind == "drop":
            return Drop(
                self.one(["object+1", "patches", "question"]),
                self.one([4, -1] if linear else [0, 2, -1]),
            )
        at = self.at(rows=[name for name in self.rows if name != "answer"])
        if kind == "copy":
            return at.set(self.one([self.donor, self.donor.read(replace(at, layers=None), TOKENS)]))
        shape = self.trace.read(at).shape
        value = self.random.normal(size=shape[self.one([0, 1, -1]) :]) / 2
        return self.one([at.set(value), at.add(value), at.scale(0.5), at.set(0)])

    def combination(self, kinds=("cut", "reweigh", "drop", "copy", "write")):
        return [self.edit(self.one(kinds)) for _ in range(self.one([1, 2, 3]))]


def drawn(model, family, seed):
    trace, donor, literal = case(model, ["picture", "two", "video"][seed % 3])
    return trace, literal, Draw(trace, donor, [seed, list(FAMILIES).index(family)])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(3))
def test_any_combination_scores_and_decodes_as_whole_passes_do(tiny, family, seed):
    trace, literal, draw = drawn(tiny(family), family, seed)
    edits = [draw.combination() for _ in range(5)]
    expected = np.array([literal.logprobs(TOKENS, edit) for edit in edits])
    np.testing.assert_allclose(
        trace.logprobs_under(edits, TOKENS), expected, atol=1e-4 * slack(family)
    )
    assert np.abs(expected - trace.logprobs(TOKENS)).max() > 1e-2
    replies = trace.model.replies([trace.edited(*edit) for edit in edits])
    assert [reply.tokens for reply in replies] == [literal.greedy(4, edit) for edit in edits]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(2))
def test_values_and_gradients_at_every_site_equal_hooks_and_autograd(tiny, family, seed):
    trace, literal, draw = drawn(tiny(family), family, seed)
    for site in [*SITES, "weights"]:
        at, edit = draw.at([site]), draw.one([[], draw.combination(["cut", "reweigh", "write"])])
        edited, contrast = trace.edited(*edit), draw.one([None, 7])
        tokens = TOKENS[:2] if at.rows == "answer" else draw.one([(), TOKENS[:2]])
        pairs = [
            (edited.read(at, tokens), literal.read(at, tokens, edit)),
            (
                edited.gradient(at, TOKENS[:2], contrast),
                literal.gradient(at, TOKENS[:2], edit, contrast),
            ),
        ]
        for ours, theirs in pairs:
            assert ours.shape == theirs.shape
            scale = slack(family) * max(1, np.abs(theirs).max())
            np.testing.assert_allclose(ours, theirs, atol=1e-4 * scale)


@pytest.mark.parametrize("family", ["qwen2_5_vl", "gemma3", "mllama", "qwen3_5", "gemma4"])
@pytest.mark.parametrize("spread", [False, True])
def test_the_cuda_path_edits_and_reads_the_same(tiny, tiny_folder, family, spread):
    def results(model):
        trace, donor = model.trace([PICTURE, replace(PICTURE, prompt="Why is it?!")])
        draw = Draw(trace, donor, 5)
        edits = [[draw.edit(kind)] for kind in ("reweigh", "drop", "copy", "write")]
        edited = trace.edited(*edits[0], *edits[3])
        ats = [At("head", "text", "2..4", [0, 3]), At("weights", "after_image")]
        return [
            trace.logprobs_under(edits, TOKENS),
            [reply.tokens[0] for reply in model.replies([trace.edited(*edit) for edit in edits])],
            *(read(at, TOKENS).numpy() for at in ats for read in (edited.read, edited.gradient)),
        ]

    with gpu_model(tiny_folder(family), spread=spread) as (model, _):
        ours = results(model)
    for on_gpu, expected in zip(ours, results(tiny(family)), strict=True):
        np.testing.assert_allclose(on_gpu, expected, atol=2e-4 * max(1, np.abs(expected).max()))


@pytest.mark.parametrize("dtype", ["float32", "mixed", "bfloat16"])
@pytest.mark.parametrize("site", SITES)
def test_copying_a_traces_own_values_into_it_changes_nothing_exactly(tiny, dtype, site):
    trace = tiny("qwen3_vl", dtype).trace([PICTURE])[0].edited(Cut("object", "text", "0..2"))
    at, plain = At(site, "all"), trace.logprobs(TOKENS)
    for source in (trace, trace.read(at), trace.read(at, TOKENS)):
        assert (trace.edited(at.set(source)).logprobs(TOKENS) == plain).all()
    assert (trace.edited(at.set(trace)).next_logits() == trace.next_logits()).all()
    if dtype == "float32":  # as an array it is really written, and computed in other batches
        written = trace.edited(at.set(trace.read(at).numpy()))
        np.testing.assert_allclose(written.logprobs(TOKENS), plain, atol=1e-5)


def test_own_values_under_a_further_edit_are_written(tiny):
    trace, _, literal = case(tiny(), "picture")
    frozen, cut = At("attention", "last", "3..5").set(trace), Cut("image", "text", "0..2")
    both, alone = trace.logprobs_under([[cut, frozen], [cut]], TOKENS[:1])
    np.testing.assert_allclose(both, literal.logprobs(TOKENS[:1], [cut, frozen]), atol=1e-4)
    assert abs(both - alone) > 1e-3


def test_all_rows_of_another_trace_give_that_traces_answer(tiny):
    trace, other = tiny().trace([PICTURE, replace(PICTURE, media=(noise_picture(200, 150, 9),))])
    patched = trace.edited(At("residual", "all", "0..-1").set(other))
    np.testing.assert_allclose(patched.next_logits(), other.next_logits(), atol=1e-5)
    assert np.abs(trace.next_logits() - other.next_logits()).max() > 1e-2


def test_values_that_were_changed_are_written_even_into_their_own_trace(tiny):
    trace, *_ = case(tiny(), "picture")
    at = At("residual", "patches", 2)
    zeroed, negated = trace.read(at), trace.read(at)
    zeroed.tensor.data.zero_()
    edits = [
        at.set(zeroed),
        at.set(replace(negated, tensor=-negated.tensor)),
        at.scale(0),
        at.scale(-1),
    ]
    results = trace.logprobs_under([[edit] for edit in edits], TOKENS)
    np.testing.assert_allclose(results[:2], results[2:], atol=1e-4)


def test_a_rule_does_not_see_how_many_tokens_are_scored_after_its_row(tiny):
    trace, _, literal = case(tiny(), "picture")
    edit = [Reweigh("text", "after_image", RULES[True][1], after_softmax=True)]
    firsts = [trace.edited(*edit).logprobs(TOKENS * n)[0] for n in (1, 5)]
    np.testing.assert_allclose(firsts, literal.logprobs(TOKENS[:1], edit)[0], atol=1e-4)


def test_arrays_follow_the_order_in_which_layers_and_heads_are_given(tiny):
    trace, *_ = case(tiny(), "picture")
    at, value = At("head", "last", [4, 1], [3, 0]), np.arange(4).reshape(2, 1, 2, 1)
    edited = trace.edited(at.set(value))
    assert (edited.read(at).numpy() == value).all()
    assert edited.read(At("head", "last")).numpy()[[4, 4, 1, 1], 0, [3, 0, 3, 0], 0].tolist() == [
        0,
        1,
        2,
        3,
    ]


def test_a_gradient_on_a_long_prompt_keeps_its_graphs_only_if_they_fit(tiny):
    sample, gradients, runs = replace(PICTURE, prompt="word " * 200), [], []
    for memory in (4, 2**-8):
        [trace] = tiny(memory=memory).variant().trace([sample])
        counts = rows_by_layer(
            trace.model, lambda t=trace: gradients.append(t.attention_gradients(5, "patches"))
        )
        runs.append(counts[0])
    assert runs == [1, 2]
    np.testing.assert_allclose(*gradients, atol=1e-5)


def rows_by_layer(model, work):
    counts = [0] * model.depth
    hooks = [
        layer.register_forward_pre_hook(
            lambda m, a, n=n: counts.__setitem__(n, counts[n] + a[0].shape[:2].numel())
        )
        for n, layer in enumerate(model.decoder.layers)
    ]
    work()
    for hook in hooks:
        hook.remove()
    return counts


def test_dropped_rows_are_not_computed(tiny):
    trace, *_ = case(tiny(), "picture")
    odd = np.arange(len(trace.patches)) % 2 == 1
    counts = rows_by_layer(trace.model, trace.edited(Drop(trace.patch_group(odd), 2)).next_logits)
    assert counts[:2] == [counts[0]] * 2 and counts[2:] == [counts[0] - (odd.sum() - 1)] * 4


def test_hundreds_of_writes_fork_from_one_unedited_pass_at_their_first_layer(tiny):
    [trace] = tiny(memory=2**-8).variant().trace([PICTURE])
    donor = trace.ask(prompt="Why is it?!").read(At("mlp", "last"))
    edits = [
        [At("mlp", "last", 4 + n % 2).add(donor), At("head", "last", 5).scale(n)]
        for n in range(300)
    ]
    results = []
    counts = rows_by_layer(trace.model, lambda: results.extend(trace.logprobs_under(edits, [7])))
    assert counts[:4] == [1] * 4 and counts[4] <= 4 and counts[5] == 300
    expected = [Literal(tiny(), PICTURE).logprobs([7], edit) for edit in edits[2::99]]
    np.testing.assert_allclose(results[2::99], expected, atol=1e-4)


def test_large_readouts_come_in_chunks_with_the_same_numbers(tiny, monkeypatch):
    at = At("weights", "all", "2..3", keys="all")
    [roomy], [tight] = (tiny(memory=m).trace([PICTURE]) for m in (4, 2**-10))
    expected = roomy.read(at, TOKENS).numpy(), roomy.gradient(at, TOKENS).numpy()
    monkeypatch.setattr(layer_attention, "MASK_ROWS", 50)
    for gradient, whole in enumerate(expected):
        chunks = list(tight.scan(at, TOKENS, gradient=bool(gradient)))
        assert len(chunks) > 6 and max(c.tensor.nbytes for c in chunks) < 2**20 * 5 / 16
        for index, layer in enumerate((2, 3)):
            joined = np.hstack([chunk for chunk in chunks if chunk.layers == (layer,)])
            np.testing.assert_allclose(joined[0], whole[index], atol=1e-5)
    with pytest.raises(UsageError, match=r"in chunks from `trace.scan`"):
        tight.read(replace(at, layers=None), TOKENS)
