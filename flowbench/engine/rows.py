"""The rows that one pass computes, and where they stand."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from flowbench.engine.feed import Feed


class Places(NamedTuple):
    """Where rows or keys stand in their prompts."""

    at: Tensor
    """[branches or 1, n]: the position, or -1 for padding."""
    last: Tensor
    """[n]: which are probe rows. A probe row sees the rows before it and itself; none sees it."""

    @classmethod
    def plain(cls, at: Tensor) -> Self:
        return cls(at, at.new_zeros(at.shape[1], dtype=torch.bool))


@dataclass(frozen=True)
class Rows:
    """A pass's input, each with the axes [branches or 1, rows] as in `places`."""

    places: Places
    embeddings: Tensor
    positions: Tensor
    additions: dict[int, Tensor] = field(default_factory=dict)
    blocks: Tensor | None = None

    @classmethod
    def of(cls, feeds: Sequence[Feed], rows: Sequence[Sequence[int]], n_probes: int = 0) -> Self:
        """The given rows of each feed, padded on the left. The final `n_probes` are probe rows."""
        device = feeds[0].embeddings.device
        at = pad_sequence(
            [torch.tensor(list(indices), dtype=torch.long) for indices in rows],
            batch_first=True,
            padding_value=-1,
            padding_side="left",
        ).to(device)
        last = torch.arange(at.shape[1], device=device) >= at.shape[1] - n_probes
        pairs = list(zip(feeds, at, strict=True))
        blocks = [feed.blocks[index] for feed, index in pairs if feed.blocks is not None]
        return cls(
            Places(at, last),
            torch.stack([feed.embeddings[index] for feed, index in pairs]),
            torch.stack([feed.positions[..., index] for feed, index in pairs], dim=-2),
            {
                layer: torch.stack([feed.additions[layer][index] for feed, index in pairs])
                for layer in feeds[0].additions
            },
            torch.stack(blocks) if blocks else None,
        )


def sees(rows: Places, keys: Places, window: int | None, blocks: Tensor | None = None) -> Tensor:
    """[branches or 1, rows, keys], before any cut. `blocks` is for keys that end in the rows."""
    ahead = rows.at[:, :, None] - keys.at[:, None, :]
    row_last = rows.last[:, None]
    visible = torch.where(keys.last, row_last & (ahead == 0), ahead >= row_last.long())
    if blocks is not None:
        together = (blocks[:, :, None] == blocks[:, None, :]) & (blocks >= 0)[:, :, None]
        visible[:, :, -blocks.shape[1] :] |= together
    if window is not None:
        visible &= ahead < window
    return visible & (keys.at >= 0)[:, None, :]
