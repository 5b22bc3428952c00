"""On a CPU, takes a batch of tiles or frames through the vision tower a few at a time.

A layer's tensors for one tile stay in the processor's cache, and reuse the memory of the last.
Those for a dozen tiles are each fetched anew from the system, at a page fault for each 4 KB.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map, tree_map_only

from flowbench.model.state import users_hooks

CPU_VALUES = 2**20
"""On a CPU, a batch of more pixel values than this is no faster."""
TOWER_NAMES = ("vision_model", "vision_tower")


@contextmanager
def few_tiles_at_a_time(model: Any) -> Iterator[None]:
    """For towers built as CLIP's and SigLIP's are. A user's hook in one gets all the tiles."""
    owner = model.base_model
    towers = [getattr(owner, name) for name in TOWER_NAMES if hasattr(owner, name)]
    split = [
        tower
        for tower in towers
        if hasattr(tower, "encoder") and "forward" not in vars(tower) and not users_hooks(tower)
    ]
    for tower in split:
        tower.forward = partial(_in_parts, tower.forward)
    try:
        yield
    finally:
        for tower in split:
            del tower.forward


def _in_parts(forward: Callable[..., Any], *args: Any, **options: Any) -> Any:
    pixels = args[0] if args else options.get("pixel_values")
    if not isinstance(pixels, Tensor) or pixels.ndim != 4 or pixels.numel() <= CPU_VALUES:
        return forward(*args, **options)
    step, outputs = max(CPU_VALUES // pixels[0].numel(), 1), []
    for first in range(0, len(pixels), step):
        cut = partial(_part, tiles=slice(first, first + step), n_tiles=len(pixels))
        own_args, own_options = tree_map_only(Tensor, cut, (args, options))
        outputs.append(forward(*own_args, **own_options))
    return tree_map(lambda *parts: None if parts[0] is None else torch.cat(parts), *outputs)


def _part(tensor: Tensor, tiles: slice, n_tiles: int) -> Tensor:
    return tensor[tiles] if tensor.shape[:1] == (n_tiles,) else tensor
