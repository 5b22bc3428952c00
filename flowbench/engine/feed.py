"""What a model's front end hands to its decoder."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class CrossFeed:
    """A picture that is read through cross-attention layers."""

    states: Tensor
    """[keys, hidden]"""
    visible: Tensor
    """[rows, keys]: what each row attends to. Later rows do as the last one."""
    gate: Tensor
    """[rows]: a number for each row, which the layers get back through `arguments`."""
    arguments: Callable[[Tensor, Tensor], Mapping[str, Any]]
    """A cross-attention layer's keywords, from [1, keys, hidden] states and the rows' gates."""


@dataclass(frozen=True)
class Feed:
    """The decoder's input for a run of rows from the start of a prompt."""

    embeddings: Tensor
    """[rows, hidden], with the patches in place."""
    positions: Tensor
    """[rows], or [axes, rows]: rotary positions."""
    additions: Mapping[int, Tensor] = field(default_factory=dict)
    """Layer -> [rows, hidden], added between that layer and the next."""
    blocks: Tensor | None = None
    """[rows]: rows with the same number see each other both ways. -1 is no block."""
    cross: CrossFeed | None = None
