"""Attention over keys that lie in several parts, so that no cache is copied to be joined."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

SCORES_BYTES = 2**28


class Keys(NamedTuple):
    """One layer's keys and values: [branches or 1, key heads, keys, width] each."""

    keys: Tensor
    values: Tensor


class Part(NamedTuple):
    """Keys, and a bias [branches or 1, heads or 1, rows, keys]: 0, or `hidden` where unseen."""

    keys: Keys
    bias: Tensor


def hidden(dtype: torch.dtype) -> float:
    """Finite, so that a part with no visible key has a weight of 0 and not NaN."""
    return torch.finfo(dtype).min / 2


def attend(query: Tensor, parts: Sequence[Part], scale: float) -> Tensor:
    """[branches, heads, rows, width] in and out. A row with no visible key gets zeros."""
    if query.device.type == "cpu":
        return attend_fused(query, parts, scale)
    return attend_in_chunks(query, parts, scale)


def attend_fused(query: Tensor, parts: Sequence[Part], scale: float) -> Tensor:
    """Each part through the fused kernel, weighed by its share of the softmax's sum."""
    output, total = _fused(query, parts[0], scale)
    for part in parts[1:]:
        other, log_sum = _fused(query, part, scale)
        output = torch.lerp(output, other, (log_sum - total).sigmoid().to(output.dtype))
        total = torch.logaddexp(total, log_sum)
    return output * (total > hidden(query.dtype) / 2)


def attend_in_chunks(query: Tensor, parts: Sequence[Part], scale: float) -> Tensor:
    """Plain matrix products, a few rows at a time."""
    branches, heads, rows, _ = query.shape
    n_keys = sum(part.bias.shape[-1] for part in parts)
    step = max(1, SCORES_BYTES // (4 * branches * heads * n_keys))
    outputs = []
    for first in range(0, rows, step):
        chunk = slice(first, first + step)
        cut = [Part(part.keys, part.bias[:, :, chunk]) for part in parts]
        outputs.append(mix(weights(query[:, :, chunk], cut, scale), cut))
    return torch.cat(outputs, dim=2)


def weights(query: Tensor, parts: Sequence[Part], scale: float) -> Tensor:
    """[branches, heads, rows, keys of all parts], in float32."""
    scores = torch.cat(
        [_grouped(query, part.keys.keys.mT).float() * scale + part.bias for part in parts], dim=-1
    )
    return scores.softmax(dim=-1) * (scores.amax(dim=-1, keepdim=True) > hidden(query.dtype) / 2)


def mix(weights: Tensor, parts: Sequence[Part]) -> Tensor:
    """The values, summed by `weights`."""
    shares = torch.split(weights.to(parts[0].keys.values), [p.bias.shape[-1] for p in parts], -1)
    outputs = [_grouped(share, part.keys.values) for share, part in zip(shares, parts, strict=True)]
    return sum(outputs[1:], outputs[0])


def _grouped(rows: Tensor, matrix: Tensor) -> Tensor:
    """`rows @ matrix`, with all that share one key head stacked into one product."""
    branches, heads, n_rows, width = rows.shape
    copies, key_heads = matrix.shape[:2]
    if copies == branches:
        stacked = rows.reshape(branches, key_heads, -1, width)
        return (stacked @ matrix).reshape(branches, heads, n_rows, -1)
    stacked = rows.transpose(0, 1).reshape(key_heads, -1, width)
    return (stacked @ matrix[0]).reshape(heads, branches, n_rows, -1).transpose(0, 1)


def _fused(query: Tensor, part: Part, scale: float) -> tuple[Tensor, Tensor]:
    """The output, and the log of the softmax's sum: [branches, heads, rows, 1]."""
    branches, bias = len(query), part.bias
    shared = len(part.keys.keys) < branches
    if shared:
        query, bias = _stack_rows(query), _stack_rows(bias.expand(branches, -1, -1, -1))
    output, log_sum = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        query, *part.keys, attn_mask=bias, scale=scale
    )
    if shared:
        return _split_rows(output, branches), _split_rows(log_sum[..., None], branches)
    return output, log_sum[..., None]


def _stack_rows(tensor: Tensor) -> Tensor:
    return tensor.transpose(1, 2).flatten(0, 1).transpose(0, 1)[None]


def _split_rows(tensor: Tensor, branches: int) -> Tensor:
    return torch.unflatten(tensor[0], 1, (branches, -1)).transpose(0, 1)
