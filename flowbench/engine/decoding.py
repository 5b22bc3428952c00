"""Batched decoding, plain or under cuts. It waits for the device once a token."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from flowbench.engine import step_graph
from flowbench.engine.batch import Batch
from flowbench.engine.branch import Branch
from flowbench.engine.decoder import Decoder, guarded
from flowbench.engine.devices import upload
from flowbench.engine.passes import Pass
from flowbench.engine.planning import most_seats, plan, seating
from flowbench.engine.policies import Policy
from flowbench.engine.precision import Overflow, require_finite
from flowbench.engine.rows import Places, Rows, final_rows

Ended = Callable[[int, list[int]], bool]
"""Whether the reply of this index is finished, given its tokens so far."""
NOT_FINITE = -1
"""Stands for the token of a reply whose logits overflowed, so that one transfer tells both."""


def decode(
    decoder: Decoder, replies: Sequence[Sequence[Branch]], policy: Policy, ended: Ended, limit: int
) -> list[list[int]]:
    """Each reply's tokens, the closing one included. `ended` must hold by `limit` tokens.

    A reply is decoded from one or more branches, which all get the tokens that the policy picks.
    """
    tokens: dict[int, list[int]] = {}
    for indices in plan(decoder, replies, limit):
        tokens |= _decode_batch(decoder, {i: replies[i] for i in indices}, policy, ended, limit)
    return [tokens[index] for index in range(len(replies))]


@guarded
@torch.no_grad()
def next_logits(decoder: Decoder, branch: Branch) -> Tensor:
    """[vocabulary]: the logits of a reply's first token."""
    return require_finite(decoder.logits(Stream(decoder, [branch], 0).states)[0])


@guarded
@torch.no_grad()
def _decode_batch(
    decoder: Decoder, replies: dict[int, Sequence[Branch]], policy: Policy, ended: Ended, limit: int
) -> dict[int, list[int]]:
    columns = list(zip(*replies.values(), strict=True))
    seats = most_seats(decoder, columns, limit)
    streams = [Stream(decoder, column, limit, seats) for column in columns]
    tokens: dict[int, list[int]] = {index: [] for index in replies}
    in_batch, unfinished = list(replies), set(replies)
    while True:
        chosen, on_host = _choose(decoder, streams, policy)
        for index, token in zip(in_batch, on_host, strict=True):
            if index in unfinished:
                if token == NOT_FINITE:
                    raise Overflow
                tokens[index].append(token)
                if ended(index, tokens[index]):
                    unfinished.remove(index)
        if not unfinished:
            return tokens
        if len(in_batch) > max(len(unfinished), decoder.free_rows):
            staying = [row for row, index in enumerate(in_batch) if index in unfinished]
            in_batch = [in_batch[row] for row in staying]
            chosen = chosen[upload(staying, chosen.device)]
            for stream in streams:
                stream.select(staying)
        for stream in streams:
            stream.advance(chosen)


def _choose(
    decoder: Decoder, streams: Sequence["Stream"], policy: Policy
) -> tuple[Tensor, list[int]]:
    """Each reply's next token, on the device and on the host."""
    chosen, peaks = [], []
    for rows in decoder.head_chunks(len(streams[0].states)):
        logits = [decoder.logits(stream.states[rows]) for stream in streams]
        chosen.append(policy(*logits))
        peaks.append(torch.stack([each.amax(dim=-1) for each in logits]))  # a NaN wins a maximum
    tokens, finite = torch.cat(chosen), torch.cat(peaks, dim=1).isfinite().all(dim=0)
    return tokens, tokens.where(finite, NOT_FINITE).tolist()


class Stream:
    """Branches in the middle of their replies, with room for `limit` tokens each.

    Under a cut that singles out the last row, each step has two rows: the one that stays as
    context, and a probe row that predicts and is then dropped. Inside, the branches sit in the
    order that `seating` gives them, in up to so many `seats`.
    """

    states: Tensor
    """[branches, hidden]: the outputs that predict the next tokens."""
    _steps: int
    """How many the branches have taken in their present seats."""

    def __init__(
        self, decoder: Decoder, branches: Sequence[Branch], limit: int, seats: int = 0
    ) -> None:
        self._decoder, self._limit, self._steps_left = decoder, limit, limit
        self._seat(seating(branches, seats))
        self._branches = seated = [branches[index] for index in self._occupants]
        self._n_probes = int(any(branch.two_streams for branch in branches))
        self._host_at = np.array([[len(branch)] for branch in seated])
        self._at = upload(self._host_at, decoder.device)
        self._positions = torch.stack([b.feed.next_position for b in seated])[:, None]
        self._position_axes = branches[0].feed.positions.shape[:-1]

        finals = [b.prefill.final for b in branches if b.prefill and not b.edit]
        if len(finals) == len(branches):
            self._starts, self._first_rows = [len(branch) for branch in seated], 0
            self.states = torch.stack(finals)
            return
        self._starts = [min(b.start, len(b) - 1 + self._n_probes) for b in seated]
        rows = Rows.of(
            [branch.feed for branch in seated],
            [range(start, len(b)) for b, start in zip(seated, self._starts, strict=True)],
            [[len(branch) - 1] * self._n_probes for branch in seated],
        )
        self._first_rows = len(rows)
        self._run(rows)

    def advance(self, tokens: Tensor) -> None:
        """Give each branch its next token: `tokens` is [branches]."""
        seated = tokens.to(self._decoder.device)[self._occupants_on_device]
        shape = len(seated), 1 + self._n_probes
        rows = Rows(
            Places(self._at.expand(shape), np.broadcast_to(self._host_at, shape), self._n_probes),
            self._decoder.embed(seated)[:, None].expand(*shape, -1),
            self._positions.expand(*self._position_axes, *shape),
        )
        if graph := self._graph_for(rows):
            self.states = graph.step(rows)[self._seats_on_device]
        else:
            self._run(rows)
        self._steps, self._steps_left = self._steps + 1, self._steps_left - 1
        self._host_at, self._at = self._host_at + 1, self._at + 1
        self._positions = self._positions + 1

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
        room = self._first_rows + self._limit + self._n_probes
        return Batch(self._decoder, self._branches, self._starts, room, absorb=True)

    def _seat(self, occupants: list[int]) -> None:
        self._occupants = occupants
        """The branch in each seat."""
        self._seats = np.unique(occupants, return_index=True)[1].tolist()
        """The first seat of each branch."""
        self._occupants_on_device = upload(occupants, self._decoder.device)
        self._seats_on_device = upload(self._seats, self._decoder.device)
        self._steps = 0
        self._graph: step_graph.StepGraph | None = None

    def _graph_for(self, rows: Rows) -> step_graph.StepGraph | None:
        """The graph that takes this step, if one is worth recording."""
        if not (self._graph and self._graph.steps_left):
            self._graph = None
            is_long = min(self._steps, self._steps_left) >= step_graph.FIRST_STEP
            if is_long and step_graph.can_record(self._batch):
                n_steps = min(self._steps_left, step_graph.STRETCH)
                self._graph = step_graph.StepGraph(self._batch, rows, n_steps)
        return self._graph

    def _run(self, rows: Rows) -> None:
        finals = final_rows(Pass(self._batch, rows, store=True).run(), rows)
        self.states = finals[self._seats_on_device.to(finals.device)]
        self._batch.cache.truncate(self._n_probes)
