"""Attention over keys that lie in several segments, so that no cache is copied to be joined."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from flowbench.engine.kernels import KeyValues, attention_bias, fused_attention

ALL = slice(None)
FEW_ROWS, FEW_SCORES = 2, 2**24
"""A decoding step's rows, and the most scores that are computed outside the fused kernel."""


class Mask:
    """Which keys of a segment each row sees. It serves many layers, so it keeps its bias."""

    def __init__(self, visible: Tensor) -> None:
        self.visible = visible
        """[branches or 1, heads or 1, rows or 1, keys]"""
        self._latest: tuple[Hashable, Tensor] | None = None

    @cached_property
    def sees_any(self) -> Tensor:
        """As `visible`, with 1 in place of the keys."""
        return self.visible.any(dim=-1, keepdim=True)

    def bias(self, stacked_query: Tensor, n_branches: int, key_heads: int) -> Tensor:
        """The kernel's bias for the query of `n_branches`, as `_stack_rows` lays it out."""
        layout = stacked_query.device, stacked_query.shape, n_branches
        if self._latest is None or self._latest[0] != layout:
            visible = self.visible.to(stacked_query.device)
            slots, _, stacked_rows, _ = stacked_query.shape
            if slots < n_branches:
                n_rows = stacked_rows * slots // n_branches
                visible = _stack_rows(visible.expand(n_branches, -1, n_rows, -1), slots)
            self._latest = layout, attention_bias(visible, stacked_query, key_heads)
        return self._latest[1]


class Segment(NamedTuple):
    """Keys that a range of branches reads. Each slot serves the same number of them, in order."""

    branches: slice
    stored: KeyValues
    mask: Mask | None = None
    """None if every row sees every key."""
    causal: bool = False
    """Whether row i sees the keys 0 to i. It takes the place of a mask."""

    def of_branch(self, branch: int, n_branches: int, rows: slice | Tensor) -> "Segment | None":
        """What one of the branches reads of it, if anything, with the mask of these rows."""
        readers = range(n_branches)[self.branches]
        if branch not in readers:
            return None
        reader = branch - readers.start
        slot = reader * len(self.stored.keys) // len(readers)
        stored = KeyValues(*(tensor[slot : slot + 1] for tensor in self.stored))
        if self.mask is None:
            return Segment(ALL, stored)
        visible = self.mask.visible.to(stored.keys.device)
        visible = visible[reader : reader + 1] if len(visible) > 1 else visible
        return Segment(ALL, stored, Mask(visible[:, :, rows] if visible.shape[2] > 1 else visible))


def attend(
    query: Tensor, segments: Sequence[Segment], scale: float, *, may_see_nothing: bool = True
) -> Tensor:
    """From `query` [branches, heads, rows, width] to the output [branches, rows, heads, width].

    Each segment goes through the fused kernel, and is weighed by its share of the softmax's sum.
    A row that sees no key gets zeros; a caller who knows that there is none saves that step.
    """
    if _products_are_faster(query, segments):
        return mix(
            softmax(scores(query, segments, scale), may_see_nothing=may_see_nothing), segments
        )
    *others, final = segments
    if final.branches == ALL:
        output, log_sum = (t.flatten(0, 1) for t in _attend_to(query, final, scale))
    else:
        others = list(segments)
        shape = len(query), final.stored.keys.shape[1], -1, *query.shape[2:]
        output = query.new_zeros(query.shape).view(shape)
        log_sum = torch.full_like(output[..., :1], -torch.inf, dtype=torch.float32)
    for segment in others:
        addition, its_log_sum = _attend_to(query, segment, scale)
        so_far = output[segment.branches].view(addition.shape)
        log_sum_so_far = log_sum[segment.branches].view(its_log_sum.shape)
        share = addition.new_empty(its_log_sum.shape)
        so_far.lerp_(addition, torch.sigmoid(its_log_sum - log_sum_so_far, out=share))
        if segment is not others[-1]:
            torch.logaddexp(log_sum_so_far, its_log_sum, out=log_sum_so_far)
    output = output.permute(0, 3, 1, 2, 4).flatten(2, 3)
    if may_see_nothing and not any(s.branches == ALL and s.mask is None for s in segments):
        return output * _sees_any(query, segments).transpose(1, 2)
    return output


def attend_differentiably(query: Tensor, segments: Sequence[Segment], scale: float) -> Tensor:
    """`attend` for one branch, through joined keys: the kernels' log-sum-exp has no gradient."""
    _, heads, n_rows, _ = query.shape
    keys, values = (
        torch.cat(column, dim=2).repeat_interleave(heads // column[0].shape[1], dim=1)
        for column in zip(*(segment.stored for segment in segments), strict=True)
    )
    flags = [
        query.new_ones((1, 1, 1, s.stored.keys.shape[2]), dtype=torch.bool)
        if s.mask is None
        else s.mask.visible.to(query.device)
        for s in segments
    ]
    shape = 1, max(flag.shape[1] for flag in flags), n_rows, -1
    visible = torch.cat([flag.expand(shape) for flag in flags], dim=-1)
    sees_any = visible.any(dim=-1, keepdim=True)
    output = scaled_dot_product_attention(query, keys, values, visible | ~sees_any, scale=scale)
    return (output * sees_any).transpose(1, 2)


def columns(segments: Sequence[Segment], n_branches: int) -> tuple[list[slice], int]:
    """Where each segment's keys stand in `scores`, and how many columns there are.

    Segments that no branch reads both of may share columns.
    """
    ends, placed = np.zeros(n_branches, dtype=int), []
    for segment in segments:
        start = int(ends[segment.branches].max())
        placed.append(slice(start, start + segment.stored.keys.shape[2]))
        ends[segment.branches] = placed[-1].stop
    return placed, int(ends.max())


def scores(query: Tensor, segments: Sequence[Segment], scale: float) -> Tensor:
    """[branches, heads, rows, columns] in float32. Hidden keys and empty columns have -inf."""
    scaled, by_segment = query.float() * scale, []
    for branches, stored, mask, _ in segments:
        products = _by_slot(scaled[branches], stored.keys.float().mT)
        if mask is not None:
            products = products.where(mask.visible.to(query.device), -torch.inf)
        by_segment.append(products)
    if all(segment.branches == ALL for segment in segments):
        return torch.cat(by_segment, dim=-1)
    placed, n_columns = columns(segments, len(query))
    whole = scaled.new_full((*query.shape[:3], n_columns), -torch.inf)
    for segment, own, products in zip(segments, placed, by_segment, strict=True):
        whole[segment.branches, :, :, own] = products
    return whole


def softmax(scores: Tensor, *, may_see_nothing: bool = True) -> Tensor:
    """The weights. A row that sees no key gets zeros."""
    if not may_see_nothing:
        return scores.softmax(dim=-1)
    sees_nothing = scores.amax(dim=-1, keepdim=True) == -torch.inf
    return scores.masked_fill(sees_nothing, 0).softmax(dim=-1).masked_fill(sees_nothing, 0)


def mix(weights: Tensor, segments: Sequence[Segment]) -> Tensor:
    """The output [branches, rows, heads, width]: the values, summed by `weights`."""
    values, output = segments[0].stored.values, None
    for segment, own in zip(segments, columns(segments, len(weights))[0], strict=True):
        part = _by_slot(weights[segment.branches, :, :, own], segment.stored.values.float())
        if output is None and segment.branches == ALL:
            output = part
            continue
        if output is None:
            output = part.new_zeros(len(weights), *part.shape[1:])
        output[segment.branches].add_(part)
    assert output is not None
    return output.transpose(1, 2).to(values.dtype)


def _products_are_faster(query: Tensor, segments: Sequence[Segment]) -> bool:
    """CUDA's float32 kernel works on 64 rows at a time, however few there are."""
    if query.shape[2] > FEW_ROWS or query.dtype != torch.float32 or query.device.type == "cpu":
        return False
    n_scores = query.shape[:3].numel() * sum(s.stored.keys.shape[2] for s in segments)
    return n_scores <= FEW_SCORES and all(s.branches == ALL and not s.causal for s in segments)


def _by_slot(rows: Tensor, matrices: Tensor) -> Tensor:
    """[branches, heads, rows, n] @ [slots, key heads, n, m], with no copy of the matrices."""
    _, heads, n_rows, _ = rows.shape
    products = by_key_head(_stack_rows(rows, len(matrices)).flatten(0, 1), matrices.flatten(0, 1))
    by_branch = products.view(len(matrices), heads, -1, n_rows, matrices.shape[3]).transpose(1, 2)
    return by_branch.flatten(0, 1)


def _attend_to(query: Tensor, segment: Segment, scale: float) -> tuple[Tensor, Tensor]:
    """The kernel's two results, as [slots, branches of each, key heads, heads of each, rows, *]."""
    query = query[segment.branches]
    slots, key_heads = segment.stored.keys.shape[:2]
    stacked = _stack_rows(query, slots)
    bias = None if segment.mask is None else segment.mask.bias(stacked, len(query), key_heads)
    results = fused_attention(stacked, segment.stored, bias, causal=segment.causal, scale=scale)
    output, log_sum = (torch.unflatten(t, 3, (-1, query.shape[2])).movedim(3, 1) for t in results)
    return output, log_sum


def _stack_rows(tensor: Tensor, slots: int) -> Tensor:
    """Make the branches that share a slot one run of rows: [slots, heads, branches * rows, *]."""
    if slots == len(tensor):
        return tensor
    return torch.unflatten(tensor, 0, (slots, -1)).transpose(1, 2).flatten(2, 3)


def _sees_any(query: Tensor, segments: Sequence[Segment]) -> Tensor:
    """[branches, heads, rows, 1]: whether the row sees a key in any segment."""
    sees_any = query.new_zeros((*query.shape[:3], 1), dtype=torch.bool)
    for branches, _, mask, _ in segments:
        sees_any[branches] |= True if mask is None else mask.sees_any.to(query.device)
    return sees_any


def by_key_head(rows: Tensor, matrices: Tensor) -> Tensor:
    """[heads, rows, n] @ [key heads, n, m], with the heads of one group in one product."""
    heads, n_rows, width = rows.shape
    return torch.bmm(rows.reshape(len(matrices), -1, width), matrices).view(heads, n_rows, -1)
