"""On a CPU, takes tiles and frames through the vision tower one at a time, and each only once.

A layer's tensors for one tile stay in the processor's cache, and reuse the memory of the last.
Those for a dozen tiles are each fetched anew from the system, at a page fault for each 4 KB.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from flowbench.inputs.fingerprint import tensor_fingerprint
from flowbench.model.state import users_hooks

FEWEST_VALUES = 2**18
"""Tiles of fewer pixel values are faster in a batch."""
TOWER_NAMES = ("vision_model", "vision_tower")


class Tiles:
    """Keeps the latest outputs in `room` bytes, for a video's frames in another order and such."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._outputs: dict[str, Any] = {}
        """The one that was used last comes last."""

    @contextmanager
    def one_at_a_time(self, model: Any) -> Iterator[None]:
        """For towers built as CLIP's and SigLIP's are. A user's hook in one gets all the tiles."""
        names = TOWER_NAMES if model.device.type == "cpu" else ()
        towers: list[Any] = [getattr(model.base_model, name, None) for name in names]
        with ExitStack() as undo:
            for tower in filter(_can_split, towers):
                tower.forward = partial(self._by_tile, tower.forward)
                undo.callback(delattr, tower, "forward")
                undo.enter_context(
                    tower.encoder.register_forward_pre_hook(_row_by_row, with_kwargs=True)
                )
            yield

    def _by_tile(self, forward: Callable[..., Any], *args: Any, **options: Any) -> Any:
        pixels = args[0] if args else options.get("pixel_values")
        if not isinstance(pixels, Tensor) or pixels.ndim != 4 or pixels[0].numel() < FEWEST_VALUES:
            return forward(*args, **options)
        outputs = []
        for tile in range(len(pixels)):
            cut = partial(_of_tile, tile=tile, n_tiles=len(pixels))
            outputs.append(self._output(forward, *tree_map_only(Tensor, cut, (args, options))))
        return tree_map(lambda *parts: None if parts[0] is None else torch.cat(parts), *outputs)

    def _output(self, forward: Callable[..., Any], args: Any, options: Any) -> Any:
        key = repr(tree_map_only(Tensor, tensor_fingerprint, (args, options)))
        output = self._outputs.pop(key) if key in self._outputs else forward(*args, **options)
        self._outputs[key] = output
        size = sum(value.nbytes for value in tree_leaves(output) if isinstance(value, Tensor))
        while len(self._outputs) * size > self._room:
            del self._outputs[next(iter(self._outputs))]
        return output


def _can_split(tower: Any) -> bool:
    return hasattr(tower, "encoder") and "forward" not in vars(tower) and not users_hooks(tower)


def _row_by_row(encoder: Any, args: Any, options: Any) -> Any:
    """The patches come from a convolution, column by column, and every layer would copy them."""
    return tree_map_only(Tensor, Tensor.contiguous, (args, options))


def _of_tile(tensor: Tensor, tile: int, n_tiles: int) -> Tensor:
    return tensor[tile : tile + 1] if tensor.shape[:1] == (n_tiles,) else tensor
