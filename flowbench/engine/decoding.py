"""Batched greedy decoding, plain or under cuts."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from flowbench.engine.batch import Batch
from flowbench.engine.context import Branch
from flowbench.engine.decoder import Decoder
from flowbench.engine.passes import Pass
from flowbench.engine.planning import plan
from flowbench.engine.rows import Places, Rows

Ended = Callable[[int, list[int]], bool]
"""Whether the branch of this index is finished, given its tokens so far."""


def decode(
    decoder: Decoder, branches: Sequence[Branch], ended: Ended, growth: int
) -> list[list[int]]:
    """Each branch's greedy tokens, the closing one included. `growth` is the most expected."""
    tokens: list[list[int]] = [[] for _ in branches]
    for indices in plan(decoder, branches, growth):
        stream = Stream(decoder, [branches[index] for index in indices])
        while indices:
            chosen = stream.greedy()
            for index, token in zip(indices, chosen, strict=True):
                tokens[index].append(token)
            going = [b for b, index in enumerate(indices) if not ended(index, tokens[index])]
            if going:
                stream.advance([chosen[b] for b in going], going)
            indices = [indices[b] for b in going]
    return tokens


class Stream:
    """Branches in the middle of their replies. `states` [branches, hidden] predict the next tokens.

    Under a cut that singles out the last row, each step has two rows: the one that stays as
    context, and a probe row that predicts and is then dropped.
    """

    @torch.no_grad()
    def __init__(self, decoder: Decoder, branches: Sequence[Branch]) -> None:
        self.decoder = decoder
        self._probes = int(any(branch.two_streams for branch in branches))
        self._at = torch.tensor([len(branch) for branch in branches], device=decoder.device)
        self._positions = torch.stack([branch.feed.positions.max() + 1 for branch in branches])
        self._axes = branches[0].feed.positions.shape[:-1]
        finals = [b.context.final for b in branches if b.context and not b.edit]
        if len(finals) == len(branches):
            self._batch = Batch(decoder, branches, [len(branch) for branch in branches])
            self.states = torch.stack(finals)
            return
        starts = [min(branch.start, len(branch) - 1 + self._probes) for branch in branches]
        self._batch = Batch(decoder, branches, starts)
        rows = [
            [*range(start, len(branch)), *[len(branch) - 1] * self._probes]
            for branch, start in zip(branches, starts, strict=True)
        ]
        self._run(Rows.of(self._batch.feeds, rows, self._probes))

    @torch.no_grad()
    def logits(self, chunk: slice = slice(None)) -> Tensor:
        """[branches, vocabulary]"""
        return self.decoder.logits(self.states[chunk])

    def greedy(self) -> list[int]:
        chunks = self.decoder.head_chunks(len(self.states))
        return torch.cat([self.logits(chunk).argmax(dim=-1) for chunk in chunks]).tolist()

    @torch.no_grad()
    def advance(self, tokens: list[int], going: list[int] | None = None) -> None:
        """Give each branch of `going` its next token, and drop the others."""
        if going is not None and len(going) < len(self._at):
            self._batch.keep(going)
            self._at, self._positions = self._at[going], self._positions[going]
        shape = len(tokens), 1 + self._probes
        last = torch.arange(shape[1], device=self.decoder.device) > 0
        rows = Rows(
            Places(self._at[:, None].expand(shape), last),
            self.decoder.embed(tokens)[:, None].expand(*shape, -1),
            self._positions[:, None].expand(*self._axes, *shape),
        )
        self._run(rows)
        self._at, self._positions = self._at + 1, self._positions + 1

    def _run(self, rows: Rows) -> None:
        one = Pass(self._batch, rows)
        self.states = one.run()[:, -1]
        one.grow(self._probes)
