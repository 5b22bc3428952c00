"""The routes through oneDNN, beside torch's own kernels in float64."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from flowbench.engine import kernels, onednn, onednn_attention

pytestmark = pytest.mark.skipif(not onednn_attention.IS_AVAILABLE, reason="needs oneDNN on x86")


@settings(max_examples=30)
@given(
    slots=st.integers(1, 2),
    key_heads=st.integers(1, 3),
    group=st.integers(1, 3),
    n_rows=st.integers(1, 70),
    n_keys=st.integers(1, 200),
    size=st.sampled_from([1, 30]),
    mask_shape=st.none() | st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_attention_equals_a_plain_softmax(
    slots, key_heads, group, n_rows, n_keys, size, mask_shape
):
    torch.manual_seed(n_keys)
    query = size * torch.randn(slots, n_rows, key_heads * group, 16).transpose(1, 2)
    keys, values = torch.randn(2, slots, n_keys, key_heads, 16).transpose(2, 3)
    visible, bias = torch.ones(1, 1, 1, n_keys, dtype=torch.bool), None
    if mask_shape:
        shape = [n if full else 1 for n, full in zip(query.shape, mask_shape, strict=False)]
        visible = torch.rand(*shape, n_keys) < 0.3
        visible[..., 0, :] &= n_keys % 2 == 0  # a row that sees nothing
        bias = kernels.attention_bias(visible, query, key_heads)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(onednn_attention, "MOST_SCORES", 2000)  # several runs of rows
        output, log_sum = onednn_attention.attention(query, keys, values, bias, 0.25)

    keys, values = (t.double().repeat_interleave(group, dim=1) for t in (keys, values))
    scores = (0.25 * query.double() @ keys.mT).masked_fill(~visible, -torch.inf)
    sees = visible.any(dim=-1).expand(log_sum.shape)
    close = {"atol": 2e-6 * size + 2e-6, "rtol": 1e-5, "check_dtype": False}
    torch.testing.assert_close(output[sees], (scores.softmax(-1) @ values)[sees], **close)
    torch.testing.assert_close(log_sum[sees], scores.logsumexp(-1)[sees], **close)
    assert output.isfinite().all() and (log_sum[~sees] < -1e30).all()


@pytest.mark.parametrize("score", [-200, -80, -41, 0, 41, 80, 200])
def test_attention_is_right_when_one_rows_scores_are_all_far_from_zero(score):
    torch.manual_seed(0)
    query, keys, values = torch.randn(3, 1, 3, 40, 16)
    query[..., 0], keys[..., 0] = 0, 1
    query[0, 1, 7, 0] = score  # in the second head, so that the first takes the quick way
    output, log_sum = onednn_attention.attention(query, keys, 1e9 * values, None, 1)
    scores, close = query.double() @ keys.double().mT, {"atol": 1e-4, "rtol": 0}
    torch.testing.assert_close(output.double() / 1e9, scores.softmax(-1) @ values.double(), **close)
    torch.testing.assert_close(log_sum.double(), scores.logsumexp(-1), **close)


@pytest.mark.parametrize(
    "options",
    [{}, {"scale": 0.01}, {"is_causal": True}, {"attn_mask": torch.arange(512)[None] % 3 > 0}],
    ids=["plain", "scaled", "causal", "masked"],
)
@torch.no_grad()
def test_a_towers_attention_keeps_its_options(options, monkeypatch):
    monkeypatch.setattr(onednn_attention, "FEWEST_SCORES", 1)
    query, key, value = torch.randn(3, 2, 2, 512, 16, generator=torch.Generator().manual_seed(0))
    with onednn.OneDnnLinear():
        found = functional.scaled_dot_product_attention(query, key, value, **options)
    expected = functional.scaled_dot_product_attention(query, key, value, **options)
    torch.testing.assert_close(found, expected)


@torch.no_grad()
def test_the_activation_equals_torchs_for_values_of_any_size():
    values = torch.cat(
        [torch.linspace(-12, 12, 999), torch.tensor([0, 1e-30, -1e4, 1e4, -1e20, 1e20])]
    )
    with onednn.OneDnnLinear():
        found = functional.gelu(values, approximate="tanh")
    expected = functional.gelu(values.double(), approximate="tanh").float()
    torch.testing.assert_close(found, expected, atol=1e-7, rtol=1e-6)


@pytest.mark.parametrize("shape", [(256,), (1, 1, 256), (2, 256), (3, 5, 256)])
@torch.no_grad()
def test_a_product_is_the_same_before_and_after_its_weight_is_packed(shape):
    torch.manual_seed(0)
    layer, rows, products = torch.nn.Linear(256, 256), torch.randn(shape), onednn.OneDnnLinear()
    with products:
        found = [layer(rows) for _ in range(onednn.PACKING_COST + 1)]
    assert (layer.weight in products._packed) == (rows.numel() > 256)
    assert torch.equal(found[0], found[-1])
    torch.testing.assert_close(found[0], layer(rows))
