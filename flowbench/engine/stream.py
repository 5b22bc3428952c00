"""Branches in the middle of their replies: their keys, and the step to the next token."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flowbench.engine import step_graph
from flowbench.engine.batch import Batch
from flowbench.engine.branch import Branch
from flowbench.engine.decoder import Decoder
from flowbench.engine.devices import upload
from flowbench.engine.layer_attention import LayerAttention
from flowbench.engine.passes import Pass
from flowbench.engine.planning import seating
from flowbench.engine.rows import Places, Rows, final_rows
from flowbench.engine.search import Tokens

ANY = -1
"""In place of a token, for a branch whose reply has ended."""


class _Tried(NamedTuple):
    """What `look_ahead` has computed. The keys lie just past the cache's end."""

    tokens: NDArray[np.int64]
    """[branches, n_ahead]"""
    states: Tensor
    """[seats, n_ahead, hidden]"""
    attention: Tensor
    """[seats, n_ahead, positions]"""


class Stream:
    """Each branch has room for `limit` tokens after those that it has `replied` already.

    Under a cut that singles out the last row, each step has two rows: the one that stays as
    context, and a probe row that predicts and is then dropped. Inside, the branches sit in the
    order that `seating` gives them, in up to so many `seats`. `n_ahead` is for `look_ahead`.
    """

    states: Tensor
    """[branches, hidden]: the outputs that predict the next tokens."""
    _steps: int
    """How many the branches have taken in their present seats."""
    _tried: _Tried | None

    def __init__(
        self,
        decoder: Decoder,
        branches: Sequence[Branch],
        limit: int,
        seats: int = 0,
        replied: Sequence[Tokens] = (),
        n_ahead: int = 0,
    ) -> None:
        self._decoder, self._limit, self._steps_left = decoder, limit, limit
        self._seat(seating(branches, seats))
        self._branches = seated = [branches[index] for index in self._occupants]
        self._n_probes, self._n_ahead = int(any(b.two_streams for b in branches)), n_ahead
        self._latest_attention: Tensor | None = None
        feeds = [
            decoder.extended(branch.feed, replied[index] if replied else ())
            for index, branch in zip(self._occupants, seated, strict=True)
        ]
        self._host_at = np.array([[len(feed)] for feed in feeds])
        self._at = upload(self._host_at, decoder.device)
        self._positions = torch.stack([feed.next_position for feed in feeds])[:, None]
        self._position_axes = feeds[0].positions.shape[:-1]

        finals = [b.prefill.final for b in branches if b.prefill and not b.edit]
        if len(finals) == len(branches) and not any(replied):
            self._starts, self._first_rows = [len(branch) for branch in seated], 0
            self.states = torch.stack(finals)
            return
        self._starts = [
            min(branch.start, len(feed) - 1 + self._n_probes)
            for branch, feed in zip(seated, feeds, strict=True)
        ]
        rows = Rows.of(
            feeds,
            [range(start, len(feed)) for feed, start in zip(feeds, self._starts, strict=True)],
            [[len(feed) - 1] * self._n_probes for feed in feeds],
        )
        self._first_rows = len(rows)
        self._run(rows)

    def advance(self, tokens: Tensor) -> None:
        """Give each branch its next token: `tokens` is [branches]."""
        rows = self._next_rows(tokens[:, None], 1 + self._n_probes, self._n_probes)
        if graph := self._graph_for(rows):
            self.states = graph.step(rows)[self._seats_on_device]
        else:
            self._run(rows, watched=self._n_ahead > 0)
        self._count_step()

    def follow(self, parents: NDArray[np.intp], tokens: NDArray[np.int64]) -> None:
        """Make each branch its parent, a branch with the same prompt and edit, and one token."""
        sources, tried = np.take(self._seats, parents[self._occupants]), self._tried
        if (parents != np.arange(len(parents))).any():
            self._batch.descend(sources.tolist())
        if tried and not self._n_probes and not self._decoder.mixers:
            is_tried = (tried.tokens[parents] == tokens[:, None]) | (tokens[:, None] == ANY)
            if is_tried.any(axis=1).all():
                self._adopt(tried, sources, is_tried.argmax(axis=1)[self._occupants])
                return
        self.advance(upload(np.maximum(tokens, 0), self._decoder.device))

    def look_ahead(self, tokens: Tensor) -> Tensor:
        """Try `tokens` [branches, n_ahead] as each branch's next. Gives `Offers.attention`."""
        states, ahead = self._watch(self._next_rows(tokens, self._n_ahead, self._n_ahead))
        self._tried = _Tried(tokens.cpu().numpy(), states, ahead)
        self._batch.cache.truncate(self._n_ahead)
        latest = torch.zeros_like(ahead[:, :1])
        if self._latest_attention is not None:
            latest[..., :-1] = self._latest_attention[:, :1]
        return torch.cat([latest, ahead], dim=1)[self._seats_on_device.to(ahead.device)]

    def select(self, branches: Sequence[int]) -> None:
        """Keep only these branches. They are numbered anew, in this order."""
        new_number = {branch: number for number, branch in enumerate(branches)}
        seats = sorted(self._seats[branch] for branch in branches)
        self._batch.select(seats)
        self._seat([new_number[self._occupants[seat]] for seat in seats])
        index = upload(seats, self._decoder.device)
        self._host_at, self._at = self._host_at[seats], self._at[index]
        self._positions = self._positions[index]

    @cached_property
    def _batch(self) -> Batch:
        """Made on first use, as a plain reply of one token needs none."""
        room = self._first_rows + self._limit + self._n_probes + self._n_ahead
        return Batch(self._decoder, self._branches, self._starts, room, decodes=True)

    def _seat(self, occupants: list[int]) -> None:
        self._occupants = occupants
        """The branch in each seat."""
        self._seats = np.unique(occupants, return_index=True)[1].tolist()
        """The first seat of each branch."""
        self._occupants_on_device = upload(occupants, self._decoder.device)
        self._seats_on_device = upload(self._seats, self._decoder.device)
        self._steps = 0
        self._graph: step_graph.StepGraph | None = None
        self._tried = None

    def _adopt(self, tried: _Tried, seats: NDArray[np.intp], choices: NDArray[np.intp]) -> None:
        """Take a step that `look_ahead` has computed already."""
        index = upload([seats, choices], tried.states.device)
        self._batch.cache.adopt(Places(self._at, self._host_at), index)
        self.states = tried.states[index[0], index[1]][self._seats_on_device.to(index.device)]
        index = index.to(tried.attention.device)
        self._latest_attention = tried.attention[index[0], index[1], None]
        self._count_step()

    def _count_step(self) -> None:
        self._steps, self._steps_left, self._tried = self._steps + 1, self._steps_left - 1, None
        self._host_at, self._at = self._host_at + 1, self._at + 1
        self._positions = self._positions + 1

    def _next_rows(self, tokens: Tensor, n_rows: int, n_probes: int) -> Rows:
        """Rows at each branch's next position, of `tokens` [branches, rows or 1]."""
        seated = tokens.to(self._decoder.device)[self._occupants_on_device]
        shape = len(seated), n_rows
        return Rows(
            Places(self._at.expand(shape), np.broadcast_to(self._host_at, shape), n_probes),
            self._decoder.embed(seated).expand(*shape, -1),
            self._positions.expand(*self._position_axes, *shape),
            tokens=None if self._decoder.side.token_table is None else seated.expand(shape),
        )

    def _graph_for(self, rows: Rows) -> step_graph.StepGraph | None:
        """The graph that takes this step, if one is worth recording."""
        if not (self._graph and self._graph.steps_left):
            self._graph = None
            is_long = min(self._steps, self._steps_left) >= step_graph.FIRST_STEP
            if is_long and not self._n_ahead and step_graph.can_record(self._batch):
                n_steps = min(self._steps_left, step_graph.STRETCH)
                self._graph = step_graph.StepGraph(self._batch, rows, n_steps)
        return self._graph

    def _run(self, rows: Rows, *, watched: bool = False) -> None:
        if watched:
            states, self._latest_attention = self._watch(rows)
        else:
            states = Pass(self._batch, rows, store=True).run()
        finals = final_rows(states, rows)
        self.states = finals[self._seats_on_device.to(finals.device)]
        self._batch.cache.truncate(self._n_probes)

    def _watch(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """The rows' outputs, and their largest weights in the last layer that sees the reply."""
        watched = max(n for n, kind in enumerate(self._decoder.kinds) if kind.sees_rows)
        seen = []

        def attend(attention: LayerAttention) -> Tensor:
            if attention.layer == watched:
                seen.append(attention.by_position(attention.all_weights().amax(dim=1)))
            return attention.output()

        return Pass(self._batch, rows, store=True).run(attend), seen[0]
