"""Attention over segments, on the CPU's kernel and on CUDA's, against one softmax in float64."""

from contextlib import nullcontext

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from devices import a_gpu
from flowbench.engine import attention
from flowbench.engine.attention import ALL, Mask, Segment
from flowbench.engine.kernels import KeyValues

each_device = pytest.mark.parametrize("device", ["cpu", "cuda"])


def on(device):
    return a_gpu() if device == "cuda" else nullcontext()


def moved(segments, device, dtype):
    return [
        Segment(
            branches,
            KeyValues(*(tensor.to(device, dtype) for tensor in stored)),
            mask and Mask(mask.visible.to(device)),
            causal,
        )
        for branches, stored, mask, causal in segments
    ]


def joined(query, segments):
    """Each branch's and head's own copy of all keys and values, and which of them it sees."""
    n_branches, heads, n_rows, _ = query.shape
    columns = []
    for branches, stored, mask, causal in segments:
        readers, n_keys = len(range(n_branches)[branches]), stored.keys.shape[2]
        keys, values = torch.zeros(2, n_branches, heads, *stored.keys.shape[2:])
        for copy, tensor in zip((keys, values), stored, strict=True):
            by_branch = tensor.repeat_interleave(readers // len(tensor), 0)
            copy[branches] = by_branch.repeat_interleave(heads // tensor.shape[1], 1).float()
        visible = torch.zeros(n_branches, heads, n_rows, n_keys, dtype=torch.bool)
        visible[branches] = mask.visible if mask else True
        columns.append((keys, values, (visible.tril() if causal else visible).mT))
    keys, values, visible = (torch.cat(column, 2) for column in zip(*columns, strict=True))
    return keys, values, visible.mT


def exact(query, segments, scale):
    keys, values, visible = joined(query, segments)
    scores = (query.double() @ keys.double().mT * scale).masked_fill(~visible, -torch.inf)
    weights = scores.softmax(-1).nan_to_num(0)
    return (weights @ values.double()).transpose(1, 2), weights


@each_device
@given(
    rows=st.integers(1, 5),
    key_heads=st.sampled_from([1, 2, 4]),
    width=st.sampled_from([8, 12]),
    layout=st.lists(
        st.tuples(
            st.sampled_from([(ALL, 1), (ALL, 2), (ALL, 6), (slice(1, 5), 2), (slice(5, 6), 1)]),
            st.none() | st.tuples(st.booleans(), st.booleans(), st.booleans()),
            st.integers(1, 19),
        ),
        min_size=1,
        max_size=3,
    ),
    causal=st.booleans(),
    seed=st.integers(0, 99),
)
def test_keys_in_segments_give_the_softmax_over_all_of_them(
    device, rows, key_heads, width, layout, causal, seed
):
    torch.manual_seed(seed)
    query, segments = torch.randn(6, rows, 4, width).transpose(1, 2), []
    for (branches, slots), mask_axes, n_keys in layout:
        stored = KeyValues(*torch.randn(2, slots, key_heads, n_keys, width))
        sizes = len(range(6)[branches]), 4, rows
        shape = mask_axes and [n if full else 1 for n, full in zip(sizes, mask_axes, strict=True)]
        segments.append(Segment(branches, stored, shape and Mask(torch.rand(*shape, n_keys) > 0.6)))
    if causal:
        own = KeyValues(*torch.randn(2, 6, key_heads, rows, width))
        segments.append(Segment(ALL, own, causal=True))
    with on(device):
        ours = attention.attend(query.to(device), moved(segments, device, torch.float32), 0.3).cpu()
    torch.testing.assert_close(ours, exact(query, segments, 0.3)[0].float())


def as_in_qwen(*shape, size):
    """A few channels carry a large bias, the same for every row."""
    tensor = torch.randn(shape)
    tensor[..., 60:64] += torch.tensor([size, -size, size / 2, -size / 3])
    return tensor


@each_device
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("query_size", [-172, 30, 172])
@pytest.mark.parametrize("path", ["prefill", "question", "step", "cut", "prefix hidden"])
def test_with_keys_up_to_175_every_path_is_within_twice_stock_sdpas_error(
    device, dtype, query_size, path
):
    torch.manual_seed(0)
    n_branches, rows, scale = 4 if path == "step" else 1, 1 if path == "step" else 40, 128**-0.5
    query = as_in_qwen(n_branches, 28, rows, 128, size=query_size).to(dtype)

    def stored(slots, n_keys):
        keys = as_in_qwen(slots, 4, n_keys, 128, size=172)
        return KeyValues(keys.to(dtype), torch.randn(keys.shape).to(dtype))

    own = Segment(ALL, stored(n_branches, rows), causal=True)
    cut = Mask(torch.rand(1, 1, rows, 300) > (0.5 if path == "cut" else 1))
    segments = {
        "prefill": [own],
        "question": [Segment(ALL, stored(1, 300)), own],
        "step": [Segment(ALL, stored(2, 300)), Segment(ALL, stored(n_branches, 30))],
    }.get(path) or [Segment(ALL, stored(1, 300), cut), Segment(ALL, stored(1, 20)), own]
    output, weights = exact(query, segments, scale)
    keys, values, visible = joined(query, segments)
    stock = torch.nn.functional.scaled_dot_product_attention(
        query, keys.to(dtype), values.to(dtype), visible, scale=scale
    ).transpose(1, 2)

    def distance(ours, truth):
        return float((ours.cpu().double() - truth).norm() / truth.norm())

    allowed = 2 * distance(stock, output)
    with on(device):
        query, segments = query.to(device), moved(segments, device, dtype)
        assert distance(attention.attend(query, segments, scale), output) <= allowed
        if n_branches == 1:
            in_order = Mask(torch.ones(1, 1, rows, rows, dtype=torch.bool).tril().to(device))
            segments[-1] = Segment(ALL, segments[-1].stored, in_order)
            read = attention.softmax(attention.scores(query, segments, scale))
            assert distance(read, weights[0]) <= allowed
            assert distance(attention.mix(read, segments), output) <= allowed
