"""What the CUDA path launches, copies and waits for. It is counted, not timed."""

import warnings
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from devices import gpu_model
from flowbench import At, Cut, Drop, Reweigh
from flowbench.engine import layer_attention
from flowbench.engine.stream import Stream
from flowbench.testing import Literal, noise_picture
from pretend_gpus import tensors
from support import PICTURE

LAYOUTS = {
    "one picture": [5],
    "one question a picture": [1, 1, 1, 1],
    "unequal numbers of questions": [2, 1, 3],
}


class Kernels(TorchDispatchMode):
    """Each operator that computes or copies, with its inputs and outputs."""

    def __init__(self, pretence):
        super().__init__()
        self.launched = []
        if pretence:
            pretence.on_kernel = lambda func, *given: self.launched.append((str(func), given, []))

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if not func.is_view and "empty" not in str(func) and "_unsafe_view" not in str(func):
            self.launched.append((str(func), tensors(args), tensors(result)))
        return result


@contextmanager
def recorded_waits(pretence):
    """A list that grows by one each time that the host waits for the GPU."""
    if pretence:
        pretence.waits.clear()
        yield pretence.waits
        return
    with warnings.catch_warnings(record=True, action="always") as waits:
        torch.cuda.set_sync_debug_mode("warn")
        waits.clear()  # of the warning that this mode is a prototype
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode("default")


def masked_traces(model, layout):
    """As AIF leaves them, with replies that end at different times."""
    samples = [
        replace(PICTURE, media=(noise_picture(200, 150, seed),), prompt="Why" + " so" * (n + seed))
        for seed, count in enumerate(layout)
        for n in range(count)
    ]
    traces = model.trace([replace(s, max_new_tokens=2 + n % 4) for n, s in enumerate(samples)])
    cuts = [Cut(t.patch_group([1, 4 + n]), t.group("after_image")) for n, t in enumerate(traces)]
    return traces, [trace.cut(cut) for trace, cut in zip(traces, cuts, strict=True)]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["mixed", "bfloat16"])
@pytest.mark.parametrize("family", ["llava_wide_heads", "qwen2_5_vl_large_keys"])
def test_a_decoding_step_takes_few_kernels_a_layer_and_copies_no_prefix(
    tiny_folder, monkeypatch, family, dtype, layout
):
    with gpu_model(tiny_folder(family), dtype) as (model, pretence):
        plain, masked = masked_traces(model, LAYOUTS[layout])
        kernels, counts, run_layer = Kernels(pretence), [], model.decoder.run_layer

        def counting(layer, states, rotary, attend):
            def counted(*arguments):
                before = len(kernels.launched)
                output = attend(*arguments).contiguous()  # as the stock layer makes it
                if states.shape[1] == 1 and layer > 0:  # the first builds the step's masks too
                    counts.append(len(kernels.launched) - before)
                return output

            return run_layer(layer, states, rotary, counted)

        monkeypatch.setattr(model.decoder, "run_layer", counting)
        with kernels:
            model.replies(plain), model.replies(masked)

    # Keys in float32 go through plain products, which are more kernels and less time.
    assert len(counts) >= 2 * 3 * 5 and max(counts) <= (18 if dtype == "mixed" else 8)
    [slab] = {trace.prefix.spans[0].slab for trace in plain}
    prefix = {t.untyped_storage().data_ptr() for t in tensors(list(slab.layers.values()))}
    readers = {
        name
        for name, inputs, _ in kernels.launched
        if any(tensor.untyped_storage().data_ptr() in prefix for tensor in inputs)
    }
    assert readers and all("efficient_attention" in name or "bmm" in name for name in readers)


@pytest.mark.parametrize("memory", [4, 2**-6])
def test_repeats_that_even_out_a_batch_stay_within_the_budget(tiny_folder, memory):
    with gpu_model(tiny_folder("llava"), memory=memory) as (model, _):
        plain, _ = masked_traces(model, [3, 1, 1, 1])
        long = [replace(trace, sample=replace(PICTURE, max_new_tokens=300)) for trace in plain]
        model.stop_tokens, sizes = set(range(400)), []
        model.stop_tokens -= {int(trace.next_logits().argmax()) for trace in plain}
        model.decoder.layers[0].register_forward_pre_hook(lambda m, a: sizes.append(len(a[0])))
        model.replies(long)
    assert max(sizes) == (12 if memory == 4 else 6)
    assert max(sizes) * 300 * model.decoder.cache_bytes < model.decoder.budget.working


@pytest.mark.parametrize("family", ["llava_dynamic_rope", "qwen3_vl", "gemma3", "mllama"])
def test_no_layer_waits_for_the_device_and_a_token_waits_once(tiny_folder, family):
    with gpu_model(tiny_folder(family), "mixed") as (model, pretence):
        model.stop_tokens, layers, in_the_loop = set(), model.decoder.layers, []
        with recorded_waits(pretence) as waits:
            marks = []
            layers[0].register_forward_pre_hook(lambda *_: marks.append(len(waits)))
            layers[-1].register_forward_hook(lambda *_: in_the_loop.extend(waits[marks[-1] :]))
            plain, masked = masked_traces(model, [2, 1])
            trace = plain[0]
            sweep = [[Cut(*trace.flow("image->last"), [n, n + 1])] for n in range(5)]
            trace.logprobs_under([*sweep, [Cut(*trace.flow("image->text"))]], [1, 2, 3])
            masked[0].attention(trace.group("after_image"), trace.group("patches"))
            edits = Drop("object", 2), At("mlp").scale(0.5), Reweigh("image", "last", abs)
            trace.edited(*edits).logprobs([1, 2])
            assert waits and len(marks) >= 5

            two_streams = [trace.cut(Cut(*trace.flow("text->last"))) for trace in plain]
            contrasts = [a.contrast(b, 1, 0.1) for a, b in zip(plain, masked, strict=True)]
            for askers in (plain, masked, two_streams, contrasts):
                before = len(waits)
                longest = max(len(reply.tokens) for reply in model.replies(askers))
                assert len(waits) - before == longest == 4
        assert in_the_loop == []


@pytest.mark.parametrize("family", ["llava_wide_heads", "qwen2_5_vl_large_keys", "gemma3"])
def test_nothing_grows_with_the_square_of_a_long_prompt(tiny, tiny_folder, monkeypatch, family):
    monkeypatch.setattr(layer_attention, "MASK_ROWS", 64)
    sample = replace(PICTURE, prompt="word " * 130)
    with gpu_model(tiny_folder(family)) as (model, pretence):
        model.trace([sample])  # the stock front end has masks of its own
        with Kernels(pretence) as kernels:
            [trace] = model.trace([sample])
            cut = Cut(*trace.flow("image->text"))
            logprobs = trace.logprobs_under([[cut]], [1, 2])[0]
            Stream(model.decoder, [trace.cut(cut).branch], 1)

    expected = Literal(tiny(family), sample).logprobs([1, 2], [cut])
    np.testing.assert_allclose(logprobs, expected, atol=1e-4)
    outputs = [tensor for *_, made in kernels.launched for tensor in made]
    assert max(tensor.numel() for tensor in outputs) < len(trace) ** 2 / 4
    assert max(t.numel() for t in outputs if t.dtype == torch.long) < 4 * len(trace)
    if family != "gemma3":  # whose window needs a mask
        calls = [inputs for name, inputs, _ in kernels.launched if "efficient_attention" in name]
        assert {len(inputs) for inputs in calls[: 2 * model.depth]} == {3}, (
            "a plain pass has a bias"
        )
