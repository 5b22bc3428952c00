"""The keys and values of a batch: shared prefixes, read where they lie, and a tail that grows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby, zip_longest
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flowbench.engine.attention import ALL
from flowbench.engine.devices import upload
from flowbench.engine.kernels import KeyValues
from flowbench.engine.rows import PADDING, Places

SHORT = 256
"""Copying a span of up to so many rows costs less than reading it as a segment of its own."""


@dataclass(eq=False)
class Slab:
    """Keys and values by layer, with a slot for each branch of the pass that wrote them."""

    layers: dict[int, KeyValues] = field(default_factory=dict)
    inputs: dict[int, Tensor] = field(default_factory=dict)
    """By linear-attention layer, its rows' inputs [slots, rows, width]."""
    states: dict[int, Tensor] = field(default_factory=dict)
    """Those layers' final states, if the pass began at the prompt's start."""
    states_after: list[int] = field(default_factory=list)
    """For each slot, how many rows those states have seen."""

    @property
    def nbytes(self) -> int:
        every = *self.layers.values(), self.inputs.values(), self.states.values()
        return sum(tensor.nbytes for tensors in every for tensor in tensors)

    def read(self, layer: int, slots: slice, n_keys: int) -> KeyValues:
        return KeyValues(*(tensor[slots, :, :n_keys] for tensor in self.layers[layer]))


class Span(NamedTuple):
    """Where the keys of a prompt's rows `start` to `stop` lie: at the front of a slab's slot."""

    slab: Slab
    slot: int
    start: int
    stop: int

    @property
    def n_rows(self) -> int:
        return self.stop - self.start

    def read(self, layer: int) -> KeyValues:
        return self.slab.read(layer, slice(self.slot, self.slot + 1), self.n_rows)


def joined(spans: Sequence[Span]) -> Span:
    """A copy of consecutive spans, as one."""
    slab = Slab()
    for layer in spans[0].slab.layers:
        columns = zip(*(span.read(layer) for span in spans), strict=True)
        slab.layers[layer] = KeyValues(*(torch.cat(column, dim=2) for column in columns))
    for layer in spans[0].slab.inputs:
        parts = [span.slab.inputs[layer][span.slot, : span.n_rows] for span in spans]
        slab.inputs[layer] = torch.cat(parts)[None]
    return Span(slab, 0, spans[0].start, spans[-1].stop)


class SharedKeys:
    """Consecutive slots of one slab, which consecutive branches read in one call of the kernel."""

    def __init__(self, branches: slice, spans: Sequence[Span], device: torch.device) -> None:
        self.branches = branches
        self._slab, self._slots = spans[0].slab, slice(spans[0].slot, spans[-1].slot + 1)
        if len({(span.start, span.stop) for span in spans}) == 1:
            spans = spans[:1]
        self.places = Places.of(_positions(spans), device)

    def read(self, layer: int) -> KeyValues:
        return self._slab.read(layer, self._slots, len(self.places))

    def read_keys(self, layer: int) -> Tensor:
        return self._slab.layers[layer].keys[self._slots, :, : len(self.places)]


def shared_keys(spans: Sequence[Span | None], device: torch.device) -> list[SharedKeys]:
    """Cover one span of each branch with as few segments as their order allows."""
    shared = []
    for first, run in _runs(spans):
        branches = ALL if len(run) == len(spans) else slice(first, first + len(run))
        shared.append(SharedKeys(branches, run, device))
    return shared


class KVCache:
    """What a batch's rows attend to in the self-attention layers.

    `inherited` has each branch's spans. The tail is allocated once, with `room` for new rows. With
    `absorb`, short spans after a branch's first are copied into it, to save a segment at each step.
    """

    def __init__(
        self,
        inherited: Sequence[Sequence[Span]],
        device: torch.device,
        room: int = 0,
        *,
        absorb: bool = False,
    ) -> None:
        self._device = device
        self._in_place: list[Sequence[Span | None]] = []
        absorbed = []
        for level, spans in enumerate(zip_longest(*inherited)):
            if absorb and level and all(span is None or span.n_rows <= SHORT for span in spans):
                absorbed.append(spans)
            else:
                self._in_place.append(spans)
        self.shared = self._shared_keys()

        positions = [_positions(spans) for spans in absorbed]
        self.length = sum(table.shape[1] for table in positions)
        """How much of the tail is filled."""
        positions.append(np.full((len(inherited), room), PADDING))
        self.host_at = np.hstack(positions)
        """[branches, capacity]: the position of each key of the tail. `at` is on the device."""
        self.at = upload(self.host_at, device)
        self._writers = np.tile(np.arange(len(inherited))[:, None], self.host_at.shape[1])
        """[branches, capacity]: equal in a column where two branches hold the same key."""
        self.tail = Slab()
        self._slots: Tensor | None = None
        self._copy_in(absorbed)

    def reserve(self, rows: Places) -> Places:
        """Make room for these rows, which each layer then fills. Returns the tail's places."""
        new = slice(self.length, self.length + rows.at.shape[1])
        self.host_at[:, new], self.length = rows.host_at, new.stop
        self.at[:, new if self._slots is None else self._slots] = rows.at
        return Places(self.at[:, : self.length], self.host_at[:, : self.length], rows.n_probes)

    def write(self, layer: int, new: KeyValues) -> KeyValues:
        """Put the reserved rows' keys into the tail, and return its filled part."""
        if layer not in self.tail.layers:
            self._allocate(layer, new)
        latest = slice(self.length - new.keys.shape[2], self.length)
        for target, tensor in zip(self.tail.layers[layer], new, strict=True):
            target[:, :, latest if self._slots is None else self._slots] = tensor
        return self.tail.read(layer, ALL, self.length)

    @contextmanager
    def writing_at(self, slots: Tensor, n_steps: int) -> Iterator[None]:
        """For recording a step that serves so many: it reads the room for all, and writes its keys
        where `slots` says at the time. After each replay, call `count_written`."""
        length, room = self.length, slice(self.length, self.length + n_steps)
        self.at[:, room], self.host_at[:, room] = PADDING, PADDING
        for stored in self.tail.layers.values():
            for tensor in stored:
                tensor[:, :, room].zero_()  # a stray NaN would get through a mask
        self.length, self._slots = room.stop - 1, slots
        try:
            yield
        finally:
            self.length, self._slots = length, None

    def count_written(self, positions: NDArray[np.int64]) -> None:
        """Take in one more key for each branch, which the device has written by itself."""
        self.host_at[:, self.length] = positions
        self.length += 1

    def truncate(self, n_rows: int) -> None:
        """Forget the tail's last rows."""
        self.length -= n_rows

    def copy_tails(self, sources: Sequence[int]) -> None:
        """Give each branch the tail of another, whose keys have the same positions. In place, and
        only the keys that it lacks: beams differ in their last few tokens."""
        held, wanted = self._writers[:, : self.length], self._writers[sources, : self.length]
        branches, columns = np.nonzero(held != wanted)
        held[:] = wanted
        if not len(branches):
            return
        index = upload([branches, np.take(sources, branches), columns], self._device)
        for stored in self.tail.layers.values():
            targets, origins, keys = index.to(stored.keys.device)
            for tensor in stored:
                tensor[targets, :, keys] = tensor[origins, :, keys]

    def adopt(self, row: Places, index: Tensor) -> None:
        """Give each branch a row that was just truncated. `index` holds whose, and which."""
        column, places = self.length, index + upload([[0], [self.length]], index.device)
        self.reserve(row)
        for stored in self.tail.layers.values():
            branches, columns = places.to(stored.keys.device)
            for tensor in stored:
                tensor[:, :, column] = tensor[branches, :, columns]

    def select(self, branches: Sequence[int]) -> None:
        """Keep these branches, in this order. Only their tails are copied."""
        self._in_place = [[spans[branch] for branch in branches] for spans in self._in_place]
        self.shared = self._shared_keys()
        index = upload(branches, self._device)
        self.at, self.host_at = self.at[index], self.host_at[list(branches)]
        self._writers = self._writers[list(branches)]
        for layer in self.tail.layers:
            filled = self.tail.read(layer, ALL, self.length)
            kept = KeyValues(*(tensor[index.to(tensor.device)] for tensor in filled))
            self._allocate(layer, kept)
            self.write(layer, kept)

    def _shared_keys(self) -> list[SharedKeys]:
        return [keys for spans in self._in_place for keys in shared_keys(spans, self._device)]

    def _allocate(self, layer: int, like: KeyValues) -> None:
        n_branches, capacity = self.at.shape
        self.tail.layers[layer] = KeyValues(
            *(t.new_empty(n_branches, t.shape[1], capacity, t.shape[3]) for t in like)
        )

    def _copy_in(self, absorbed: Sequence[Sequence[Span | None]]) -> None:
        offset = 0
        for spans in absorbed:
            by_slab: dict[Slab, dict[int, Span]] = defaultdict(dict)
            for branch, span in enumerate(spans):
                if span is not None:
                    by_slab[span.slab][branch] = span
            for slab, by_branch in by_slab.items():
                self._copy_from(slab, by_branch, offset)
            offset += max(span.n_rows for span in spans if span)

    def _copy_from(self, slab: Slab, by_branch: dict[int, Span], offset: int) -> None:
        n_keys = max(span.n_rows for span in by_branch.values())
        pairs = upload([list(by_branch), [span.slot for span in by_branch.values()]], self._device)
        for layer in slab.layers:
            source = slab.read(layer, ALL, n_keys)
            if layer not in self.tail.layers:
                self._allocate(layer, source)
                for tensor in self.tail.read(layer, ALL, self.length):
                    tensor.zero_()  # padding is masked, but a stray NaN would get through a mask
            branches, slots = pairs.to(source.keys.device)
            for target, tensor in zip(self.tail.layers[layer], source, strict=True):
                target[branches, :, offset : offset + n_keys] = tensor[slots]


def _positions(spans: Sequence[Span | None]) -> NDArray[np.int64]:
    """[spans, keys], padded on the right."""
    starts, stops = np.array([(span.start, span.stop) if span else (0, 0) for span in spans]).T
    at = starts[:, None] + np.arange((stops - starts).max())
    return np.where(at < stops[:, None], at, PADDING)


def _runs(spans: Sequence[Span | None]) -> Iterator[tuple[int, list[Span]]]:
    """Each run's first branch and its spans: consecutive slots, with equally many readers each."""
    run: list[Span] = []
    first = readers_a_slot = 0
    for _, group in groupby(enumerate(spans), lambda pair: pair[1] and pair[1][:2]):
        branches, readers = zip(*group, strict=True)
        span = readers[0]
        follows = bool(run) and span and (span.slab, span.slot) == (run[-1].slab, run[-1].slot + 1)
        if not follows or len(readers) != readers_a_slot:
            if run:
                yield first, run
            run, first, readers_a_slot = [], branches[0], len(readers)
        if span is not None:
            run += readers
    if run:
        yield first, run
