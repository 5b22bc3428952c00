"""Layers and decoding steps that are replayed as CUDA graphs give what they give plainly."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch

from devices import gpu_model
from flowbench import At, Cut, Drop
from flowbench.engine import step_graph
from flowbench.engine.decoder import Decoder
from flowbench.engine.stream import Stream
from flowbench.testing import Literal, noise_picture
from support import PICTURE

TOKENS = list(range(40, 64))
SAMPLES = [
    PICTURE,
    replace(PICTURE, prompt="And a longer question?"),
    replace(PICTURE, media=(noise_picture(200, 150, 3),)),
]
EDITS = {
    "plain": lambda t: [],
    "masked": lambda t: [Cut(t.patch_group([1, 4]), t.group("after_image"))],
    "two streams": lambda t: [Cut(*t.flow("image->last"), [1, 2])],
    "from the answer": lambda t: [Cut(*t.flow("answer->last"), [0, 3], heads=[1])],
    "steered": lambda t: [At("residual", "last", 1).scale(0.5), Drop("object", 2)],
}


@contextmanager
def counted(owner, name):
    with patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)) as calls:
        yield calls


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("family", ["llava_dynamic_rope", "qwen2_5_vl", "qwen3_vl", "gemma3"])
def test_a_long_reply_has_the_literal_logits_at_every_step(
    tiny, tiny_folder, monkeypatch, family, edit
):
    monkeypatch.setattr(step_graph, "STRETCH", 7)
    with gpu_model(tiny_folder(family)) as (model, _), torch.no_grad():
        traces = [trace.edited(*EDITS[edit](trace)) for trace in model.trace(SAMPLES)]
        stream = Stream(model.decoder, [trace.branch for trace in traces], len(TOKENS))
        logits = []
        with counted(step_graph.StepGraph, "step") as replays:
            for token in TOKENS:
                stream.advance(torch.tensor([token] * len(traces)))
                logits.append(model.decoder.logits(stream.states).cpu().numpy())
    assert replays.call_count == (0 if edit == "steered" else 20)
    for row, trace in enumerate(tiny(family).trace(SAMPLES)):
        literal = Literal(tiny(family), trace.sample)
        for step in (3, 4, 10, 11, 23):
            expected = literal.logits(TOKENS[: step + 1], EDITS[edit](trace)).cpu()
            np.testing.assert_allclose(logits[step][row], expected, atol=2e-4)


def test_replies_that_leave_the_batch_or_are_contrasted_are_as_without_graphs(tiny_folder):
    samples = [replace(s, max_new_tokens=n) for s, n in zip(SAMPLES, (9, 30, 21), strict=True)]

    def replies(model):
        traces = model.trace(samples)
        blind = [trace.cut(Cut(*trace.flow("image->last"))) for trace in traces]
        return model.replies([*traces, *map(lambda a, b: a.contrast(b, 1, 0.1), traces, blind)])

    with gpu_model(tiny_folder("llava")) as (model, _):
        model.stop_tokens, model.decoder.free_rows = set(), 2
        with counted(step_graph.StepGraph, "step") as replays:
            with torch.inference_mode():
                first = replies(model)
            again = replies(model)
        with patch.object(model.decoder.graphs, "can_record", return_value=False):
            assert first == again == replies(model) and replays.call_count


@pytest.mark.parametrize("dtype", ["float32", "mixed", "bfloat16"])
def test_a_second_sweep_runs_no_layers_code_and_gives_the_same_bits(tiny_folder, dtype):
    with gpu_model(tiny_folder("qwen2_5_vl"), dtype) as (model, _):
        [trace] = model.trace([PICTURE])
        edits = [[Cut(*trace.flow("image->last"), [n, n + 1])] for n in range(5)]
        first = trace.logprobs_under(edits, TOKENS[:5])
        with counted(Decoder, "run_plainly") as plain_runs:
            assert (trace.logprobs_under(edits, TOKENS[:5]) == first).all()
    assert plain_runs.call_count == 0


@pytest.mark.parametrize(("free", "empties"), [(2**20, True), (2**32, False)])
def test_on_a_full_gpu_torchs_cache_is_emptied_before_a_recording(tiny_folder, free, empties):
    with (
        gpu_model(tiny_folder("llava")) as (model, _),
        patch.object(torch.cuda, "mem_get_info", return_value=(free, 2**33)),
        patch.object(torch.cuda, "empty_cache") as emptying,
    ):
        model.forget()
        model.trace([PICTURE])
    assert emptying.called == empties


def test_a_hook_on_the_rotary_embedding_runs_at_every_step(tiny_folder):
    with gpu_model(tiny_folder("llava")) as (model, _), torch.no_grad():
        stream, calls = Stream(model.decoder, [model.trace([PICTURE])[0].branch], len(TOKENS)), []
        with model.decoder.stock.rotary_emb.register_forward_hook(lambda *_: calls.append(1)):
            for token in TOKENS:
                stream.advance(torch.tensor([token]))
    assert len(calls) == len(TOKENS)


def halve_by_hook(mlp, monkeypatch):
    mlp.register_forward_hook(lambda module, given, output: output / 2)


def halve_new_weights(mlp, monkeypatch):
    mlp.down_proj.weight.data = mlp.down_proj.weight.data / 2


def halve_in_place(mlp, monkeypatch):
    mlp.down_proj.weight.data.mul_(0.5)


def halve_in_the_class(mlp, monkeypatch):
    stock = type(mlp).forward
    monkeypatch.setattr(type(mlp), "forward", lambda m, x: stock(m, x) / (2 if m is mlp else 1))


@pytest.mark.parametrize(
    "change", [halve_by_hook, halve_new_weights, halve_in_place, halve_in_the_class]
)
def test_a_change_to_the_model_is_not_hidden_by_what_was_recorded(tiny_folder, monkeypatch, change):
    with gpu_model(tiny_folder("llava"), watched=True) as (model, _):
        [trace] = model.trace([PICTURE])
        plain, expected = trace.next_logits(), trace.edited(At("mlp", layers=1).scale(0.5))
        expected = expected.next_logits()
        change(model.decoder.layers[1].mlp, monkeypatch)
        np.testing.assert_allclose(model.trace([PICTURE])[0].next_logits(), expected, atol=1e-4)
    assert np.abs(plain - expected).max() > 1e-2
