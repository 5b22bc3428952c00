"""Skips the vision tower's blocks, which cost most and hold nothing of flowbench's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn


@contextmanager
def thin_vision(module: Any) -> Iterator[None]:
    """Leave the patch embedding, pooling and projector. A patch then has its own pixels alone."""
    language = set(module.get_decoder().modules())
    blocks = [
        block
        for stack in module.modules()
        if isinstance(stack, nn.ModuleList) and stack not in language
        for block in stack
        if any(type(part).__name__.endswith("Attention") for part in block.modules())
    ]
    replaced = {block: vars(block).get("forward") for block in blocks}  # accelerate sets its own
    returns_tuple: dict[type, bool] = {}
    for block in blocks:
        block.forward = _skipping(block.forward, type(block), returns_tuple)
    try:
        yield
    finally:
        for block, forward in replaced.items():
            del block.forward
            if forward is not None:
                block.forward = forward


def _skipping(
    forward: Callable[..., Any], kind: type, returns_tuple: dict[type, bool]
) -> Callable[..., Any]:
    """Each kind of block is run once, to see in which form it returns its states."""

    def skip(*args: Any, **kwargs: Any) -> Any:
        if kind not in returns_tuple:
            returns_tuple[kind] = isinstance(forward(*args, **kwargs), tuple)
        states = next(value for value in (*args, *kwargs.values()) if isinstance(value, Tensor))
        return (states,) if returns_tuple[kind] else states

    return skip
