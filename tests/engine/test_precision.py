"""Mixed precision, 16 bits on a model with large keys, and overflows."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import flowbench
from devices import DEVICE, gpu_model
from flowbench import Cut, SampleError
from flowbench.testing import Literal, check_model
from support import PICTURE
from tiny_models import EVERY_EXPERT, FAMILIES, ROUTED


def readouts(model):
    [trace] = model.trace([PICTURE])
    edits = [[], *([Cut(*trace.flow(flow), [2, 3, 4])] for flow in ("image->text", "text->last"))]
    return {
        "logprobs": trace.logprobs_under(edits, [5, 6, 7]),
        "likelihood": np.array([trace.loglikelihood([n, n + 1]) for n in range(5, 21)]),
        "logits": trace.cut(*edits[1]).next_logits(),
        "attention": trace.attention(trace.group("after_image"), trace.group("patches")),
        "gradients": trace.attention_gradients(5, trace.group("patches")),
        "states": list(trace.hidden_states([len(trace) - 1]))[-1],
    }


def distances(ours, truth):
    return {
        key: np.linalg.norm(ours[key] - truth[key]) / np.linalg.norm(truth[key]) for key in truth
    }


@pytest.mark.parametrize(
    "family", sorted({*FAMILIES} - ROUTED) + [b.__name__ for b in EVERY_EXPERT]
)
def test_mixed_has_16_bit_matrices_and_is_much_nearer_float32_than_bfloat16_is(tiny, family):
    model, truth = tiny(family, "mixed"), readouts(tiny(family))
    mixed, rounded = (distances(readouts(m), truth) for m in (model, tiny(family, "bfloat16")))
    assert model.dtype == "mixed"
    small = "conv1d.weight", "mlp.gate.weight"  # a convolution's taps, and the experts' router
    named = model.decoder.layers[0].named_parameters()
    assert {w.dtype for name, w in named if w.ndim > 1 and not name.endswith(small)} == {torch.half}
    assert all(mixed[key] < rounded[key] / 3 for key in truth), (mixed, rounded)


@pytest.mark.parametrize("dtype", ["mixed", "bfloat16", "float16"])
def test_with_large_keys_the_cuda_path_is_as_near_the_truth_as_stock_sdpa(tiny_folder, dtype):
    with gpu_model(tiny_folder("qwen2_5_vl_large_keys"), dtype) as (model, _):
        checks = check_model(model, ["stock, batch", "flows, picture", "aif", "isolation"])
        keys = model.trace([PICTURE])[0].prefix.spans[0].read(0).keys
        assert 170 < float(keys.abs().max()) < 180
    assert [check for check in checks if not check.passed] == []


def test_mixed_gives_the_same_on_a_gpu_as_on_a_cpu(tiny_folder):
    with gpu_model(tiny_folder(), "mixed") as (model, _):
        ours = readouts(model)
    on_cpu = readouts(flowbench.load_model(tiny_folder(), dtype="mixed", device="cpu"))
    assert max(distances(ours, on_cpu).values()) < 5e-3


def with_huge_activations(folder, copy, part):
    """The weights stay within float16's range, and the next product's input does not."""
    file = shutil.copytree(folder, copy) / "model.safetensors"
    weights = load_file(file)
    for name, weight in weights.items():
        for ending, factor in part.items():
            if name.endswith(ending):
                weight *= factor
    save_file(weights, file, {"format": "pt"})
    return copy


HUGE = {
    "decoder": {f"layers.2.mlp.{name}_proj.weight": 2e3 for name in ("gate", "up")},
    "vision": {"layers.0.mlp.fc1.weight": 6e4},
}


@pytest.mark.parametrize("part", HUGE)
def test_what_overflows_float16_is_right_in_mixed_and_an_error_in_float16(
    tiny_folder, tmp_path, part
):
    folder = with_huge_activations(tiny_folder(), tmp_path / "model", HUGE[part])

    def load(dtype):
        return flowbench.load_model(folder, dtype=dtype, device=DEVICE)

    mixed = load("mixed")
    logprobs = mixed.trace([PICTURE])[0].logprobs([5, 6])
    assert all(product.rescales for product in mixed.decoder.mixed_products)
    expected = Literal(load("float32"), PICTURE).logprobs([5, 6])
    np.testing.assert_allclose(logprobs, expected, atol=0.02)
    with pytest.raises(SampleError, match=r"overflowed.*--dtype mixed"):
        load("float16").trace([PICTURE])


@pytest.mark.parametrize(
    "read", ["reply", "logprobs", "logits", "attention", "gradients", "states"]
)
def test_an_overflow_after_the_clean_pass_is_never_a_result(tiny, read):
    model = tiny("smolvlm", "float16").variant()
    [trace] = model.trace([replace(PICTURE, prompt=read)])
    edited, patches = trace.cut(Cut(*trace.flow("image->text"))), trace.group("patches")
    readers = {
        "reply": lambda: edited.reply,
        "logprobs": lambda: edited.logprobs([5]),
        "logits": edited.next_logits,
        "attention": lambda: edited.attention(trace.group("last"), patches),
        "gradients": lambda: edited.attention_gradients(5, patches),
        "states": lambda: list(edited.hidden_states([len(trace) - 1])),
    }
    with (
        model.decoder.layers[2].mlp.register_forward_hook(lambda m, a, output: output * 6e4 * 6e4),
        pytest.raises(SampleError, match="overflowed"),
    ):
        readers[read]()


def test_scaling_rows_into_range_changes_no_other_result(tiny_folder):
    model = flowbench.load_model(tiny_folder(), dtype="mixed", device=DEVICE)
    before = readouts(model)["logprobs"]
    for product in model.decoder.mixed_products:
        product.rescales = True
    model.forget()
    assert (readouts(model)["logprobs"] == before).all()


@pytest.mark.parametrize("family", ["llava", "qwen3_vl", "gemma3"])
def test_mixed_fuses_only_the_norms_that_torchs_own_equals(tiny, family):
    stock, mixed = (tiny(family, dtype).decoder.stock.norm for dtype in ("float32", "mixed"))
    assert (type(mixed) is torch.nn.RMSNorm) == (family != "gemma3")  # which adds 1 to its weight
    rows = torch.randn(3, len(stock.weight), device=stock.weight.device) / 1000
    torch.testing.assert_close(mixed(rows), stock(rows), rtol=1e-3, atol=1e-5)
