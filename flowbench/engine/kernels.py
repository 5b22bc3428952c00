"""Torch's fused attention kernels for the CPU and for CUDA, behind one call.

Both sum their scores in float32, whatever the inputs' dtype. They are private operators, used
because the public one does not return the log-sum-exp by which segments of keys are merged.
tests/engine/test_kernels.py pins them, and pyproject.toml caps torch at the last release tested.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from flowbench.engine import onednn_attention

ALIGNMENT = 16
"""CUDA's kernel wants the rows of a bias to start at a multiple of so many elements."""
WIDTH_ALIGNMENT = 8
"""It also wants a head's width to be a multiple of this."""


class KeyValues(NamedTuple):
    """One layer's keys and values, each [slots, key heads, keys, width]."""

    keys: Tensor
    values: Tensor


def fused_attention(
    query: Tensor, stored: KeyValues, bias: Tensor | None, *, causal: bool, scale: float
) -> tuple[Tensor, Tensor]:
    """Attend with `query` [slots, heads, rows, width]. `bias` comes from `attention_bias`.

    Returns the output [slots, key heads, heads of each, rows, width], and the log-sum-exp of each
    row's scores in float32, with 1 in place of the width.
    """
    slots, _, n_rows, width = query.shape
    key_heads = stored.keys.shape[1]
    kernel = _cpu_kernel if query.device.type == "cpu" else _cuda_kernel
    output, log_sum = kernel(query, stored, bias, causal, scale)
    shape = slots, key_heads, -1, n_rows
    return output.view(*shape, width), log_sum.view(*shape)[..., None]


def attention_bias(visible: Tensor, query: Tensor, key_heads: int) -> Tensor:
    """Turn flags [slots or 1, heads or 1, rows or 1, keys] into what the kernel adds to scores.

    A hidden key gets a large finite number: the kernels report a log-sum-exp of 0 for a row of
    -inf, which would give that segment a weight.
    """
    slots = len(query)
    if _groups_on_batch_axis(query, key_heads) and visible.shape[:2] != (1, 1):
        by_group = visible.unflatten(1, (min(key_heads, visible.shape[1]), -1))  # type: ignore[no-untyped-call]
        visible = by_group.expand(slots, key_heads, -1, -1, -1).flatten(0, 1)
    *shape, n_keys = visible.shape
    lowest = torch.finfo(query.dtype).min  # halved, the kernel's float32 sums cannot overflow
    hidden = -torch.inf if query.dtype == torch.float16 else lowest / 2
    bias = query.new_full((*shape, n_keys + -n_keys % ALIGNMENT), hidden)[..., :n_keys]
    if query.dtype == torch.float16:  # a score may exceed its range, so only blind rows get that
        bias.masked_fill_(~visible.any(dim=-1, keepdim=True), lowest)
    return bias.masked_fill_(visible, 0)


def _groups_on_batch_axis(query: Tensor, key_heads: int) -> bool:
    return query.device.type != "cpu" and key_heads < query.shape[1]


def _cpu_kernel(
    query: Tensor, stored: KeyValues, bias: Tensor | None, causal: bool, scale: float
) -> tuple[Tensor, Tensor]:
    if not causal and onednn_attention.is_faster(query, stored.keys):
        return onednn_attention.attention(query, *stored, bias, scale)
    output, log_sum = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        query, *stored, is_causal=causal, attn_mask=bias, scale=scale
    )
    return output, log_sum


def _cuda_kernel(
    query: Tensor, stored: KeyValues, bias: Tensor | None, causal: bool, scale: float
) -> tuple[Tensor, Tensor]:
    keys, values = stored
    n_rows, width = query.shape[2:]
    if width % WIDTH_ALIGNMENT:  # no published checkpoint's; zeros change no score
        query, keys, values = (pad(t, (0, -width % WIDTH_ALIGNMENT)) for t in (query, *stored))
    if _groups_on_batch_axis(query, keys.shape[1]):
        # The kernel wants a key head for each query head. So each key head becomes an entry of the
        # batch, and its group's heads all read the same memory through a stride of 0.
        query = query.reshape(-1, query.shape[1] // keys.shape[1], *query.shape[2:])
        keys, values = (
            tensor.flatten(0, 1)[:, None].expand(-1, query.shape[1], -1, -1)
            for tensor in (keys, values)
        )
    if bias is not None:
        bias = bias.expand(*query.shape[:3], -1)
    output, log_sum, _, _ = torch.ops.aten._scaled_dot_product_efficient_attention(
        query, keys, values, bias, True, is_causal=causal, scale=scale
    )
    output = output[..., :width] if width % WIDTH_ALIGNMENT else output
    return output, log_sum[..., :n_rows]  # its rows are padded to a multiple of 32
