"""Pins the private torch operators that the engine calls. pyproject.toml caps torch to match."""

import tomllib

import pytest
import torch
from packaging.requirements import Requirement

import pretend_gpus
from devices import DEVICE
from support import ROOT

TESTED_UP_TO = "2.14"


def arguments(operator):
    return [argument.name for argument in operator.default._schema.arguments]


def test_torch_is_capped_at_the_last_release_tested():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    [allowed] = [
        r.specifier for r in map(Requirement, project["dependencies"]) if r.name == "torch"
    ]
    major, minor = TESTED_UP_TO.split(".")
    assert f"{TESTED_UP_TO}.9" in allowed and f"{major}.{int(minor) + 1}" not in allowed


def test_the_operators_take_the_arguments_that_the_engine_gives():
    aten, mkldnn = torch.ops.aten, torch.ops.mkldnn
    assert " ".join(arguments(aten._scaled_dot_product_efficient_attention)) == (
        "query key value attn_bias compute_log_sumexp dropout_p is_causal scale"
    )
    assert " ".join(arguments(aten._scaled_dot_product_flash_attention_for_cpu)) == (
        "query key value dropout_p is_causal attn_mask scale"
    )
    assert "out_dtype" in [argument.name for argument in aten.mm.dtype._schema.arguments]
    if torch.backends.mkldnn.is_available():
        assert arguments(mkldnn._reorder_linear_weight) == ["self", "batch_size"]
        assert arguments(mkldnn._linear_pointwise)[:4] == ["X", "W", "B", "attr"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_cudas_kernel_is_what_the_pretend_one_takes_it_for(dtype):
    """Without a GPU, torch's own description of the operator gives its shapes and layout."""
    torch.manual_seed(0)
    query, stored = torch.randn(2, 3, 37, 16).to(dtype), torch.randn(2, 2, 1, 40, 16).to(dtype)
    bias = torch.randn(2, 1, 1, 48).to(dtype).where(torch.arange(48) % 3 > 0, -torch.inf)

    def run(kernel, device):
        keys, values = stored.to(device).expand(-1, -1, 3, -1, -1)
        unpadded = bias.to(device)[..., :40].expand(2, 3, 37, 40)
        return kernel(query.to(device), keys, values, unpadded, True, is_causal=False, scale=0.3)[
            :2
        ]

    real = run(pretend_gpus.EFFICIENT_ATTENTION, "meta" if DEVICE == "cpu" else DEVICE)
    for theirs, ours in zip(real, run(pretend_gpus.efficient_attention, "cpu"), strict=True):
        assert (theirs.shape, theirs.stride(), theirs.dtype) == (
            ours.shape,
            ours.stride(),
            ours.dtype,
        )
        if not theirs.is_meta:
            torch.testing.assert_close(theirs.cpu(), ours, atol=2e-3, rtol=2e-3)
