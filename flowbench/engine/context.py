"""What a pass leaves behind, and the edited runs that branch off from it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from flowbench.engine.attention import Keys
from flowbench.engine.edits import Cut, Edit
from flowbench.engine.feed import Feed


@dataclass(frozen=True, eq=False)
class Context:
    """The keys of a feed's rows: its own from `start` on, and its parent's before."""

    feed: Feed
    parent: Context | None
    start: int
    cache: dict[int, Keys]
    cross: dict[int, Keys]
    """The picture's keys in the cross-attention layers."""
    queries: dict[int, Tensor]
    """[1, heads, rows from `start`, width], scaled, where they were asked for."""
    final: Tensor
    """[hidden]: the last row's output."""

    def __len__(self) -> int:
        return len(self.feed.embeddings)

    def keys(self, layer: int, first: int, end: int) -> Keys:
        """Of the rows `first` to `end`."""
        rows = slice(max(first - self.start, 0), max(end - self.start, 0))
        own = Keys(*(tensor[:, :, rows] for tensor in self.cache[layer]))
        if self.parent is None or first >= self.start:
            return own
        return join(self.parent.keys(layer, first, min(end, self.start)), own)


@dataclass(frozen=True, eq=False)
class Branch:
    """A prompt's feed under an edit. The context is clean, and may cover only its first rows."""

    feed: Feed
    context: Context | None
    edit: Edit = ()
    clean: int | None = None
    """How many of the context's rows have this feed's input, if not all."""

    def __len__(self) -> int:
        return len(self.feed.embeddings)

    @cached_property
    def first_changed(self) -> int | None:
        """The first row, other than *last*, that the edit can change. Answer rows count."""
        rows = [self._first_changed(cut) for cut in self.edit]
        return min((row for row in rows if row is not None), default=None)

    @cached_property
    def start(self) -> int:
        """The first prompt row that has to be computed."""
        cached = 0 if self.context is None else len(self.context)
        limits = (cached, self.clean, self.first_changed)
        return self.block_start(min(limit for limit in limits if limit is not None))

    @cached_property
    def two_streams(self) -> bool:
        """Whether a row is treated differently while it is last, and so must be computed twice."""
        final = len(self) - 1
        groups = (group for cut in self.edit for group in (cut.source, cut.target))
        return any(not group.last == group.answer == group.slots[final] for group in groups)

    def block_start(self, row: int) -> int:
        """Rows that see each other both ways are computed together."""
        blocks = self.feed.blocks
        if blocks is None or row >= len(blocks) or blocks[row] < 0:
            return row
        return int((blocks == blocks[row]).nonzero()[0])

    def _first_changed(self, cut: Cut) -> int | None:
        keys, rows = cut.source.positions, cut.target.positions
        if len(cut.source.cross):
            first_key = 0
        elif len(keys) or cut.source.answer:
            first_key = self.block_start(int(keys[0])) if len(keys) else len(self)
        else:
            return None
        rows = rows[rows >= first_key]
        if len(rows):
            return int(rows[0])
        return len(self) if cut.target.answer else None


def join(first: Keys, second: Keys) -> Keys:
    return Keys(*(torch.cat(pair, dim=2) for pair in zip(first, second, strict=True)))


def head(feed: Feed, n_rows: int) -> Feed:
    """A feed's first rows."""
    cross = feed.cross
    return Feed(
        feed.embeddings[:n_rows],
        feed.positions[..., :n_rows],
        {layer: addition[:n_rows] for layer, addition in feed.additions.items()},
        None if feed.blocks is None else feed.blocks[:n_rows],
        cross and replace(cross, visible=cross.visible[:n_rows], gate=cross.gate[:n_rows]),
    )


def extended(feed: Feed, embeddings: Tensor) -> Feed:
    """A feed followed by text rows. Their positions go on from the largest so far."""
    count = len(embeddings)
    positions = feed.positions.max() + 1 + torch.arange(count, device=embeddings.device)
    pad = torch.nn.functional.pad
    return Feed(
        torch.cat([feed.embeddings, embeddings]),
        torch.cat([feed.positions, positions.expand(*feed.positions.shape[:-1], count)], dim=-1),
        {layer: pad(addition, (0, 0, 0, count)) for layer, addition in feed.additions.items()},
        None if feed.blocks is None else pad(feed.blocks, (0, count), value=-1),
        feed.cross,
    )
