"""The rows that one pass computes, and where they stand."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from flowbench.engine.devices import upload
from flowbench.engine.feed import Feed

PADDING = 2**30
"""The position of a padding row or key: after every real one, so that no real row sees it."""


class Places(NamedTuple):
    """Where rows or keys stand in their prompts."""

    at: Tensor
    """[branches or 1, n]: the position, or `PADDING`."""
    is_probe: Tensor
    """[n]: a probe row sees the rows before its position, and itself. No other row sees it."""

    @classmethod
    def of(cls, at: Tensor, n_probes: int = 0) -> Self:
        """The final `n_probes` are probe rows."""
        n = at.shape[1]
        return cls(at, torch.arange(n, device=at.device) >= n - n_probes)


@dataclass(frozen=True)
class Rows:
    """A pass's input. Each tensor has the axes [branches or 1, rows]."""

    places: Places
    embeddings: Tensor
    positions: Tensor
    """For the rotary embedding, with any axes of its own first."""
    host_at: NDArray[np.int64]
    """`places.at` on the host, to decide on masks without waiting for the device."""
    n_probes: int = 0
    additions: dict[int, Tensor] = field(default_factory=dict)
    blocks: Tensor | None = None

    def __len__(self) -> int:
        return self.embeddings.shape[1]

    @classmethod
    def of(
        cls,
        feeds: Sequence[Feed],
        rows: Sequence[Sequence[int]],
        probes: Sequence[Sequence[int]] | None = None,
    ) -> Self:
        """The given rows of each feed, padded on the right; then equally many probe rows each."""
        n_probes = len(probes[0]) if probes else 0
        width = max(map(len, rows))
        host_at = np.full((len(feeds), width + n_probes), PADDING)
        for branch, positions in enumerate(rows):
            host_at[branch, : len(positions)] = positions
        if n_probes:
            host_at[:, width:] = probes
        at = upload(host_at, feeds[0].embeddings.device)
        sources = upload(np.minimum(host_at, [[len(feed) - 1] for feed in feeds]), at.device)
        only_text = all(
            first >= len(feed.embeddings)
            for feed, first in zip(feeds, host_at.min(axis=1), strict=True)
        )
        picked = [
            (_text_rows if only_text else _any_rows)(feed, index)
            for feed, index in zip(feeds, sources, strict=True)
        ]
        blocks = [feed.blocks for feed in picked if feed.blocks is not None]
        return cls(
            Places.of(at, n_probes),
            torch.stack([feed.embeddings for feed in picked]),
            torch.stack([feed.positions for feed in picked], dim=-2),
            host_at,
            n_probes,
            {
                layer: torch.stack([feed.additions[layer] for feed in picked])
                for layer in picked[0].additions
            },
            torch.stack(blocks).masked_fill(at == PADDING, -1) if blocks else None,
        )


def final_rows(states: Tensor, rows: Rows) -> Tensor:
    """[branches, hidden]: of `states` [branches, rows, hidden], each branch's last real row."""
    trailing_padding = (rows.host_at[:, ::-1] != PADDING).argmax(axis=1)
    if not trailing_padding.any():
        return states[:, -1].clone()
    index = upload([np.arange(len(states)), len(rows) - 1 - trailing_padding], states.device)
    return states[index[0], index[1]]


def _text_rows(feed: Feed, index: Tensor) -> Feed:
    """Some rows of the feed's `text`, without touching the picture's."""
    assert feed.text is not None
    offsets = index - len(feed.embeddings)
    positions = (feed.text_position + offsets).expand(*feed.positions.shape[:-1], -1)
    return Feed(feed.text[offsets], positions)


def _any_rows(feed: Feed, index: Tensor) -> Feed:
    text = feed.embeddings[:0] if feed.text is None else feed.text
    positions = feed.text_position + torch.arange(len(text), device=index.device)
    positions = positions.expand(*feed.positions.shape[:-1], -1)
    return Feed(
        torch.cat([feed.embeddings, text])[index],
        torch.cat([feed.positions, positions], dim=-1)[..., index],
        {layer: pad(rows, (0, 0, 0, len(text)))[index] for layer, rows in feed.additions.items()},
        None if feed.blocks is None else pad(feed.blocks, (0, len(text)), value=-1)[index],
    )
