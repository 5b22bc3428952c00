"""Notices when a model's weights or hooks have changed, which makes what was computed stale."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules import module as torch_modules

FOLD = 4 * 1021
"""Bits are summed in so many columns of 8 bytes. With the prime in it, rows or heads that change
places change columns too, unless they are a multiple of 1,021 apart."""


def weights_state(module: Any) -> Hashable:
    """It reads every weight, because a write through `.data` leaves no other sign."""
    by_device: dict[torch.device, list[Tensor]] = defaultdict(list)
    for weight in module.parameters():
        by_device[weight.device].append(weight)
    return tuple(int(checksum(*weights)) for weights in by_device.values())


def hooks_state(module: Any) -> Hashable:
    """The modules, each with its `forward`, and the user's hooks."""
    parts = tuple(
        (id(part), type(part).forward, id(vars(part).get("forward"))) for part in module.modules()
    )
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


def checksum(*tensors: Tensor) -> Tensor:
    """A sum of the bits, so that no change is lost in rounding, weighed so that order counts."""
    parts = torch.cat([part for tensor in tensors for part in _folded(tensor)])
    return (parts * torch.arange(1, 2 * len(parts), 2, device=parts.device)).sum()


def _folded(tensor: Tensor) -> list[Tensor]:
    flat = tensor.detach().reshape(-1)
    if flat.nbytes % 8 or flat.storage_offset() * flat.itemsize % 8:
        words = flat.view(torch.uint8).long()
    else:
        words = flat.view(torch.int64)
    whole = len(words) - len(words) % FOLD
    return [words[:whole].view(-1, FOLD).sum(dim=0), words[whole:]] if whole else [words]
