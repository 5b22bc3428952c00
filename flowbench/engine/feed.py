"""What a model's front end hands to its decoder."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray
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
    """A cross-attention layer's keywords, from states [branches, keys, hidden] and the gates."""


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
    text: Tensor | None = None
    """[rows, hidden]: text rows after all those above. The engine sets it; an adapter does not.

    They are kept apart, so that the questions on a picture share its embeddings.
    """
    text_start: Tensor | None = None
    """The rotary position that the stock model gave the row after those above, if it had one."""
    ranks: Tensor | None = None
    """[rows]: with them, a row sees only those of its block whose rank is no higher."""
    blocks_in_windows_only: bool = False
    """Whether layers without a sliding window ignore `blocks`."""
    tokens: NDArray[Any] | None = None
    """[rows], those of `text` too, for a decoder that embeds them again in each layer."""

    def __len__(self) -> int:
        return len(self.embeddings) + (0 if self.text is None else len(self.text))

    @cached_property
    def text_position(self) -> Tensor:
        """The rotary position of the first row of `text`: by default the largest, plus one."""
        return self.positions.max() + 1 if self.text_start is None else self.text_start

    @property
    def next_position(self) -> Tensor:
        """The rotary position of a row that would follow this feed."""
        return self.text_position + (len(self) - len(self.embeddings))

    @cached_property
    def host_blocks(self) -> NDArray[Any] | None:
        """`blocks`, fetched from the device once."""
        return None if self.blocks is None else self.blocks.cpu().numpy()

    @property
    def streams(self) -> list[Tensor]:
        """Every tensor through which the patches enter the decoder."""
        return [self.cross.states] if self.cross else [self.embeddings, *self.additions.values()]

    def first_rows(self, count: int) -> Feed:
        """The start of a feed that has no `text`."""
        cross = self.cross
        return Feed(
            self.embeddings[:count],
            self.positions[..., :count],
            {layer: addition[:count] for layer, addition in self.additions.items()},
            None if self.blocks is None else self.blocks[:count],
            cross and replace(cross, visible=cross.visible[:count], gate=cross.gate[:count]),
            text_start=self.positions[..., count].max() if count < len(self) else None,
            ranks=None if self.ranks is None else self.ranks[:count],
            blocks_in_windows_only=self.blocks_in_windows_only,
            tokens=None if self.tokens is None else self.tokens[:count],
        )

    def followed_by(self, embeddings: Tensor, tokens: Sequence[int]) -> Feed:
        """With more text rows after it."""
        import torch  # not at the top, since plugins import this module

        text = embeddings if self.text is None else torch.cat([self.text, embeddings])
        more = None if self.tokens is None else np.append(self.tokens[: len(self)], tokens)
        return replace(self, text=text, tokens=more)
