"""Notices when a model's weights or hooks have changed, which makes what was computed stale."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules import module as torch_modules

BLOCK = 128
"""So many bytes are summed before they are weighed: a narrow head in 16 bits."""


def weights_state(module: Any) -> Hashable:
    """It reads every weight, because a write through `.data` leaves no other sign."""
    sums: dict[torch.device, list[Tensor]] = defaultdict(list)
    for weight in module.parameters():
        sums[weight.device].append(checksum(weight))
    return tuple(tuple(torch.stack(own).tolist()) for own in sums.values())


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


def checksum(tensor: Tensor) -> Tensor:
    """A sum of the bits, so that no change is lost in rounding, weighed so that order counts."""
    parts = tensor.detach().reshape(-1).view(torch.uint8)
    if len(parts) % BLOCK == 0 and parts.storage_offset() % 8 == 0:
        parts = parts.view(torch.int64).view(-1, BLOCK // 8).sum(dim=1)
    return (parts * torch.arange(1, 2 * len(parts), 2, device=parts.device)).sum()
