"""Notices when a model's weights or hooks have changed, which makes what was computed stale."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules import module as torch_modules


def weights_state(module: Any) -> Hashable:
    """It reads every weight, because a write through `.data` leaves no other sign."""
    weights = list(module.parameters())
    sums: dict[torch.device, list[Tensor]] = defaultdict(list)
    for weight in weights:
        sums[weight.device].append(_bit_sum(weight.detach()))
    counters = tuple((weight.data_ptr(), weight._version) for weight in weights)
    return counters, tuple(tuple(torch.stack(own).tolist()) for own in sums.values())


def hooks_state(module: Any) -> Hashable:
    """The modules, each with any `forward` that replaces its own, and the user's hooks."""
    parts = tuple((id(part), id(vars(part).get("forward"))) for part in module.modules())
    return parts, users_hooks(module)


def users_hooks(module: Any) -> tuple[int, ...]:
    """The ids of the forward hooks, but for transformers' and flowbench's own."""
    tables = [torch_modules._global_forward_hooks, torch_modules._global_forward_pre_hooks]
    for part in module.modules():
        tables += part._forward_hooks, part._forward_pre_hooks
    return tuple(
        key
        for table in tables
        for key, hook in table.items()
        if not getattr(hook, "__module__", "").startswith(("transformers.", "flowbench."))
    )


def _bit_sum(tensor: Tensor) -> Tensor:
    """Exact, so that no change to one element gets lost in rounding."""
    flat = tensor.reshape(-1)
    is_aligned = flat.nbytes % 8 == 0 and flat.storage_offset() * flat.itemsize % 8 == 0
    return flat.view(torch.int64 if is_aligned else torch.uint8).sum()
