"""The rows that one pass computes, and where they stand."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from flowbench.engine.changes import RowLabels
from flowbench.engine.devices import upload
from flowbench.engine.feed import Feed
from flowbench.engine.groups import Group

PADDING = 2**30
"""The position of a padding row or key: after every real one, so that no real row sees it."""


@dataclass(frozen=True, eq=False)
class Places:
    """Where rows or keys stand in their prompts."""

    at: Tensor
    """[branches or 1, n]: the position, or `PADDING`."""
    host_at: NDArray[np.int64]
    """The same on the host, to decide on masks and edits without waiting for the device."""
    n_probes: int = 0
    """The final ones are probe rows. Each sees earlier positions and itself; no other sees it."""

    @classmethod
    def of(cls, host_at: NDArray[np.int64], device: torch.device, n_probes: int = 0) -> Self:
        return cls(upload(host_at, device), host_at, n_probes)

    def __len__(self) -> int:
        return self.at.shape[1]

    @cached_property
    def is_probe(self) -> Tensor:
        """[n]"""
        return torch.arange(len(self), device=self.at.device) >= len(self) - self.n_probes

    @cached_property
    def extent(self) -> tuple[int, int]:
        """The lowest position, and the one after the highest."""
        real = self.host_at[self.host_at != PADDING]
        return int(real.min()), int(real.max()) + 1

    @cached_property
    def padded(self) -> bool:
        return bool((self.host_at == PADDING).any())

    def part(self, branches: slice, rows: slice) -> "Places":
        """Some branches' consecutive rows. A table for one branch serves all."""
        index = branches if len(self.at) > 1 else slice(None), rows
        _, stop, _ = rows.indices(len(self))
        at = self.at[index]
        n_probes = min(max(self.n_probes - (len(self) - stop), 0), at.shape[1])
        return Places(at, self.host_at[index], n_probes)

    def labels(self, branch: int, length: int) -> RowLabels:
        """One branch's, for a prompt of this length."""
        is_probe = np.arange(len(self)) >= len(self) - self.n_probes
        return RowLabels(self.host_at[branch if len(self.at) > 1 else 0], is_probe, length)

    def members(self, branch: int, group: Group) -> NDArray[np.intp]:
        """The indices of a branch's rows that are in the group."""
        rows = self.labels(branch, group.length)
        return np.flatnonzero(
            group.holds(rows.positions, rows.is_last) & (rows.positions != PADDING)
        )


@dataclass(frozen=True)
class Rows:
    """A pass's input. Each tensor has the axes [branches or 1, rows]."""

    places: Places
    embeddings: Tensor
    positions: Tensor
    """For the rotary embedding, with any axes of its own first."""
    additions: dict[int, Tensor] = field(default_factory=dict)
    blocks: Tensor | None = None
    ranks: Tensor | None = None
    blocks_in_windows_only: bool = False
    tokens: Tensor | None = None

    def __len__(self) -> int:
        return len(self.places)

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
        host_sources = np.minimum(host_at, [[len(feed) - 1] for feed in feeds])
        sources = upload(host_sources, at.device)
        by_feed = zip(feeds, host_sources, strict=True)
        tokens = [feed.tokens[index] for feed, index in by_feed if feed.tokens is not None]
        only_text = all(
            first >= len(feed.embeddings)
            for feed, first in zip(feeds, host_at.min(axis=1), strict=True)
        )
        picked = [
            (_text_rows if only_text else _any_rows)(feed, index)
            for feed, index in zip(feeds, sources, strict=True)
        ]
        blocks = [feed.blocks for feed in picked if feed.blocks is not None]
        ranks = [feed.ranks for feed in picked if feed.ranks is not None]
        return cls(
            Places(at, host_at, n_probes),
            torch.stack([feed.embeddings for feed in picked]),
            torch.stack([feed.positions for feed in picked], dim=-2),
            {
                layer: torch.stack([feed.additions[layer] for feed in picked])
                for layer in picked[0].additions
            },
            torch.stack(blocks).masked_fill(at == PADDING, -1) if blocks else None,
            torch.stack(ranks) if ranks else None,
            feeds[0].blocks_in_windows_only,
            upload(tokens, at.device) if tokens else None,
        )


def final_rows(states: Tensor, rows: Rows) -> Tensor:
    """[branches, hidden]: of `states` [branches, rows, hidden], each branch's last real row."""
    trailing_padding = (rows.places.host_at[:, ::-1] != PADDING).argmax(axis=1)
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
        ranks=None if feed.ranks is None else pad(feed.ranks, (0, len(text)))[index],
    )
