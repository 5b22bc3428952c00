"""Attention for vision towers that pack many pictures and windows into one sequence.

Stock transformers makes one call for each window in each layer, which can be 850 for a photo.
Here all windows of one length are a batch.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from flowbench.engine.devices import upload

NAME = "flowbench_packed_flash"
"""A tower hands over the whole sequence only to an attention with "flash" in its name."""


def packing_configs(model: Any) -> list[Any]:
    """The settings of the model's vision towers."""
    towers = (part for part in model.modules() if type(part).__name__.endswith("VisionAttention"))
    configs = {id(part.config): part.config for part in towers}
    return list(configs.values())


@contextmanager
def packed(configs: Sequence[Any]) -> Iterator[None]:
    """Meanwhile, towers with these settings use it in place of `sdpa`."""
    changed = [config for config in configs if config._attn_implementation == "sdpa"]
    try:
        for config in changed:
            config._attn_implementation = NAME
        yield
    finally:
        _by_length.cache_clear()
        for config in changed:
            config._attn_implementation = "sdpa"


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    scaling: float,
    cu_seq_lens_q: Tensor,
    **_: Any,
) -> tuple[Tensor, None]:
    """From three of [1, heads, rows, width] to [1, rows, heads, width]."""
    by_row = [tensor[0].transpose(0, 1) for tensor in (query, key, value)]
    output = query.new_empty(by_row[0].shape)
    for rows in _by_length(cu_seq_lens_q, query.device):
        query, key, value = (tensor[rows].transpose(1, 2) for tensor in by_row)
        windows = scaled_dot_product_attention(query, key, value, scale=scaling)
        output[rows] = windows.transpose(1, 2)
    return output[None], None


@lru_cache
def _by_length(bounds: Tensor, device: torch.device) -> list[Tensor]:
    """For each length, its windows' rows [windows, length]. Cached by the tensor's identity."""
    on_host = bounds.cpu().numpy().astype(np.int64)
    starts, lengths = on_host[:-1], np.diff(on_host)
    return [
        upload(starts[lengths == length, None] + np.arange(length), device)
        for length in np.unique(lengths[lengths > 0])
    ]


AttentionInterface.register(NAME, _attention)
