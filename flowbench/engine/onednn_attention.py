"""Float32 attention on x86 CPUs as two of oneDNN's products, for many rows and keys.

Torch's fused kernel multiplies with MKL, at about a third of oneDNN's rate on AMD processors.
"""

import math
import platform

import numpy as np
import torch
from torch import Tensor

IS_AVAILABLE: bool = (
    platform.machine().lower() in ("x86_64", "amd64") and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
)
FEWEST_KEYS, FEWEST_SCORES = 128, 2**16
"""With fewer keys, or fewer scores for a key head and a thread, the fused kernel is faster."""
MOST_SCORES = 2**20
"""So many for each thread are held at a time."""
SAFE_SUM = 2.0**60
"""A row's exponentials need no shift if their sum is between this and its inverse."""
LOG2_E = math.log2(math.e)


def is_faster(query: Tensor, keys: Tensor) -> bool:
    """Both are [slots, heads or key heads, rows or keys, width]."""
    if not IS_AVAILABLE or query.device.type != "cpu" or query.dtype != torch.float32:
        return False
    n_scores = query.shape[1] // keys.shape[1] * query.shape[2] * keys.shape[2]
    return keys.shape[2] >= FEWEST_KEYS and n_scores >= FEWEST_SCORES * torch.get_num_threads()


def attention(
    query: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None, scale: float
) -> tuple[Tensor, Tensor]:
    """The output [slots, heads, rows, width], and the log-sum-exp of each row's scores.

    `bias` [slots or 1, heads or 1, rows or 1, keys] is 0, or so low that it hides the key.
    """
    slots, heads, n_rows, _ = query.shape
    key_heads, n_keys = keys.shape[1:3]
    group = heads // key_heads
    output = query.new_empty(slots, n_rows, heads, values.shape[3]).transpose(1, 2)
    shifts, sums = query.new_zeros(2, slots, heads, n_rows, 1)
    bias = None if bias is None else bias.expand(slots, heads, n_rows, n_keys)
    step = max(MOST_SCORES * torch.get_num_threads() // (group * n_keys), 1)
    needs_shift = False
    for slot, key_head in np.ndindex(slots, key_heads):
        # oneDNN takes a matrix that is dense either way round, and is very slow on any other.
        own_keys, own_values = (t[slot, key_head].contiguous() for t in (keys, values))
        for first in range(0, n_rows, step):
            part = slot, slice(key_head * group, (key_head + 1) * group), slice(first, first + step)
            scored = query[part], own_keys, None if bias is None else bias[part], scale
            if not needs_shift:  # the shift takes two passes over the scores, and few need it
                weights = _scores(*scored).exp2_()
                least, most = torch.sum(weights, -1, keepdim=True, out=sums[part]).aminmax()
                needs_shift = not 1 / SAFE_SUM < least.item() <= most.item() < SAFE_SUM
            if needs_shift:
                weights = _scores(*scored)
                weights.sub_(torch.amax(weights, -1, keepdim=True, out=shifts[part])).exp2_()
                torch.sum(weights, -1, keepdim=True, out=sums[part])
            torch.div(product(weights, own_values.T), sums[part], out=output[part])
    return output, (shifts / LOG2_E + sums.log())[..., 0]


def _scores(query: Tensor, keys: Tensor, bias: Tensor | None, scale: float) -> Tensor:
    """In bits, since torch's exp2 is four times as fast as its exp."""
    scores = product(query * (scale * LOG2_E), keys)
    return scores if bias is None else scores.add_(bias)


def product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `torch.nn.functional.linear`."""
    output: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return output
