"""A call gives the right result or raises."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

import flowbench
from flowbench import At, Cut, Drop, FlowbenchError, Reweigh, UsageError, Write
from flowbench.testing import Literal
from support import PICTURE, VIDEO


@pytest.fixture
def trace(tiny):
    return tiny().trace([PICTURE])[0]


MISTAKES = {
    "no layer 99": lambda t: t.cut(Cut("image", "last", [99])),
    "no layer -7": lambda t: t.cut(Cut("image", "last", -7)),
    "no layer 6": lambda t: t.cut(Cut("image", "last", range(6, 9))),
    "no layer 9": lambda t: t.cut(Cut("image", "last", "2..9")),
    "wrap around": lambda t: t.cut(Cut("image", "last", range(-2, 3))),
    "run backwards": lambda t: t.cut(Cut("image", "last", "4..2")),
    "FIRST..LAST": lambda t: t.cut(Cut("image", "last", "2-4")),
    "whole number": lambda t: t.cut(Cut("image", "last", [0.5])),
    "no head 4": lambda t: t.cut(Cut("image", "last", heads=[4])),
    "another prompt": lambda t: t.cut(Cut(t.ask(prompt="Why is it?!").group("question"), "last")),
    "belongs to another": lambda t: t.group("image") | t.ask(prompt="Why?").group("text"),
    "a name or a Group": lambda t: t.cut(Cut([3, 4], "last")),
    "is a Cut, Reweigh": lambda t: t.edited([Cut("image", "last")]),
    "An edit is a list": lambda t: t.logprobs_under([Cut("image", "last")], [5]),
    "no position": lambda t: t.hidden_states([len(t)]),
    "no patch": lambda t: t.patch_group([len(t.patches)]),
    "flags": lambda t: t.patch_group([True, False]),
    "list of ids": lambda t: t.logprobs("Cat"),
    "ids from 0": lambda t: t.logprobs([-1]),
    "Tokens are": lambda t: t.logprobs([]),
    "temperature above 0": lambda t: t.logprobs([5], temperature=-1),
    "Did you mean 'residual'": lambda t: t.read(At("resid")),
    "has no heads": lambda t: t.read(At("mlp", heads=0)),
    "nothing to read": lambda t: t.read(At("mlp", "answer")),
    "no attention to read": lambda t: t.attention(t.rows([-1]), "patches"),
    "needs the `tokens`": lambda t: t.gradient(At("mlp"), []),
    "does not fit": lambda t: t.edited(At("mlp", "last").add(np.ones(47))),
    "not a number": lambda t: t.edited(At("mlp", "last").add(np.nan)),
    "before its `value`": lambda t: t.edited(Write(At("mlp", "last"), np.ones(48))),
    "cannot be written": lambda t: t.edited(At("mlp").set(t.read(At("residual")))),
    "lack some of the layers": lambda t: t.edited(At("mlp").set(t.read(At("mlp", layers=0)))),
    "lack some of the rows": lambda t: t.edited(At("mlp").set(t.read(At("mlp", "image")))),
    "the rows to be written": lambda t: t.edited(At("mlp", "answer").set(t.read(At("mlp")))),
    "pair their rows": lambda t: t.edited(At("mlp", "text").set(t.ask(prompt="Why?"))),
    "changed by Reweigh": lambda t: t.edited(At("weights", "last").scale(2)),
    "returns one of that shape": lambda t: t.edited(Reweigh("image", "last", torch.sum)).reply,
    "not the answer or last": lambda t: t.edited(Drop("text")),
    "dropped from layer 2": lambda t: t.edited(Drop("patches", 2)).read(At("mlp", "image")),
    "undo `replace_patches`": lambda t: t.replace_patches([0], np.ones(48)).with_pixels(abs),
    "in pixels, not in shares": lambda t: t.group(box=(0.1, 0.1, 0.5, 0.5)),
    "no frame 1": lambda t: t.group(frame=1),
    "does not hold the words": lambda t: t.group(phrase="hat"),
    "or a phrase": lambda t: t.group("image", frame=0),
    "is None": lambda t: At("mlp").set(None),
    "2. run backwards": lambda t: t.cut(Cut("image", "last", range(5, 2))),
    "The lens takes": lambda t: t.model.lens(t.read(At("residual")).numpy()),
    "a token's id": lambda t: t.reply_with(t, lambda first, second: -1),
    "inference_mode": lambda t: torch.inference_mode()(t.gradient)(At("mlp"), [5]),
    "a list of samples": lambda t: t.model.trace(PICTURE),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistaken_call_raises(trace, words):
    with pytest.raises(FlowbenchError, match=words):
        MISTAKES[words](trace)


def test_negative_indices_count_from_the_end_and_a_range_has_both_its_ends(trace):
    states = list(trace.hidden_states([-1, 3, len(trace) - 1]))
    expected = Literal(trace.model, PICTURE).hidden_states()
    np.testing.assert_allclose(states, [rows[[-1, 3, -1]] for rows in expected], atol=1e-4)
    spellings = [[3, 4, 5], "3..5", "-3..-1", range(3, 99), range(-3, 0), {5, -2, 3}, [3, 5], [-1]]
    edits = [[Cut("image", "last", layers)] for layers in spellings]
    *same, two_layers, final_layer, plain = trace.logprobs_under([*edits, []], [5])[:, 0]
    assert len(set(same)) == 1 and len({same[0], two_layers, final_layer, plain}) == 4


def test_groups_by_box_frame_and_phrase(tiny):
    sample = replace(VIDEO, prompt="Is the café cat a cat, or located?")
    [trace] = tiny().trace([sample])
    by_frame = [trace.group(frame=n).positions for n in range(3)]
    assert list(np.concatenate(by_frame)) == list(trace.patches.position) and len(by_frame[0]) == 16
    assert list(trace.group(frame="-2..-1").positions) == [*by_frame[1], *by_frame[2]]
    assert list(trace.group(box=(0, 0, 60, 30), frame=-1).positions) == list(by_frame[2][:2])
    for phrase, spelt in (("cat", "catcat"), ("the café", "the café"), ("located?", "located?")):
        ids = [trace.ids[at] for at in trace.group(phrase=phrase).positions]
        assert trace.model.spell(ids) == spelt


def nudge(weight):
    weight[3, 5] += 1


def swap_rows(weight):
    weight[[0, 1]] = weight[[1, 0]]


CHANGES = {
    "in order": lambda module: swap_rows(module.get_decoder().layers[0].mlp.up_proj.weight.data),
    "in place": lambda module: nudge(module.get_decoder().layers[0].mlp.up_proj.weight),
    "through .data": lambda module: nudge(module.get_decoder().layers[0].mlp.up_proj.weight.data),
    "in the tower": lambda module: nudge(module.model.connector.modality_projection.proj.weight),
    "a hook": lambda module: module.model.connector.register_forward_hook(lambda m, a, x: -x),
}


@pytest.mark.parametrize("change", CHANGES)
def test_after_a_change_to_the_model_new_traces_follow_it_and_old_ones_raise(tiny_folder, change):
    model = flowbench.load_model(tiny_folder())
    [old] = model.trace([PICTURE])
    before = old.next_logits()
    hook = CHANGES[change](model.module)
    after = model.trace([PICTURE])[0].next_logits()
    np.testing.assert_allclose(after, Literal(model, PICTURE).logits(), atol=1e-4)
    assert np.abs(after - before).max() > 1e-3
    for read in (lambda: old.reply, lambda: old.logprobs([5]), lambda: old.read(At("mlp"))):
        with pytest.raises(UsageError, match="changed since this trace"):
            read()
    if hook:
        hook.remove()
        assert (model.trace([PICTURE])[0].next_logits() == before).all()
        assert (old.next_logits() == before).all()


def test_a_hook_whose_effect_varies_meets_no_kept_picture(tiny_folder):
    model, factor = flowbench.load_model(tiny_folder()), [1.0]
    model.module.model.connector.register_forward_hook(lambda m, a, x: x * factor[0])
    model.trace([PICTURE])
    factor[0] = -1.0
    logits = model.trace([PICTURE])[0].next_logits()
    np.testing.assert_allclose(logits, Literal(model, PICTURE).logits(), atol=1e-4)


def test_a_module_that_the_user_loaded_is_left_as_it_was(tiny, tiny_folder):
    module = transformers.AutoModelForImageTextToText.from_pretrained(
        tiny_folder("llava"), attn_implementation="eager"
    ).train()
    ours = tiny("llava")
    [trace] = flowbench.Model(module, ours.prompter.processor, ours.checkpoint).trace([PICTURE])
    np.testing.assert_allclose(
        trace.next_logits(), ours.trace([PICTURE])[0].next_logits(), atol=1e-5
    )
    assert trace.gradient(At("mlp", "last"), [5]).numpy().any()
    assert all(part.training for part in module.modules())
    assert all(weight.requires_grad and weight.grad is None for weight in module.parameters())
    output = module(**Literal(ours, PICTURE).inputs, output_attentions=True)
    assert len(output.attentions) == 6 and output.logits.requires_grad
